"""Learn an ocean's statistics from windows alone, by maximising their evidence with optax.

The windows come from an array in an ocean whose delay spread and path delay we pretend not to know.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxvb

TRUE_STD_MS, TRUE_DELAY_MS = 0.25, 4.0
WINDOWS, STEPS = 1024, 120

scene = jaxvb.make_scene(
    rate_hz=1024,
    samples=128,
    band_hz=(100, 500),
    positions_m=[[0, 0, depth_m] for depth_m in range(0, 24, 3)],
    channel=jaxvb.Multipath(
        delays_s=[0, TRUE_DELAY_MS / 1000],
        gains=[1, 0.7],
        depth_sensitivity=[0.1, -0.3],
        delay_error_s=jaxvb.Gaussian(0, [0, TRUE_STD_MS / 1000]),
    ),
    target=jaxvb.Target([300.0], tolerance_hz=2),
)
windows = jaxvb.simulate(1, scene, WINDOWS, snr_db=-17.0)


def loss(parameters):
    guess = eqx.tree_at(
        lambda scene: (scene.channel.delay_error_s.std, scene.channel.delays_s),
        scene,
        (jnp.array([0, 1e-3]) * jnp.exp(parameters["log_std_ms"]), jnp.array([0, 1e-3]) * parameters["delay_ms"]),
    )
    # The score is a log likelihood up to a constant, so this is maximum likelihood.
    return -jaxvb.make_detector("evidence", guess, cued=True).score(windows).mean()


optimiser = optax.adam(optax.cosine_decay_schedule(0.1, STEPS))


@jax.jit
def step(parameters, state):
    value, gradient = jax.value_and_grad(loss)(parameters)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(parameters, updates), state, value


parameters = {"log_std_ms": jnp.log(jnp.float32(0.7)), "delay_ms": jnp.float32(4.4)}
state = optimiser.init(parameters)
for index in range(STEPS):
    parameters, state, value = step(parameters, state)
    std_ms, delay_ms = float(jnp.exp(parameters["log_std_ms"])), float(parameters["delay_ms"])
    if index % 30 == 0:
        print(f"step {index:3}: mean log Bayes factor {-value:6.3f}, std {std_ms:.3f} ms, delay {delay_ms:.3f} ms")
print(f"Fitted: std {std_ms:.3f} ms (true {TRUE_STD_MS}), delay {delay_ms:.3f} ms (true {TRUE_DELAY_MS})")
