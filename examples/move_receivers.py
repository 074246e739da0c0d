"""Design an array by gradient ascent, through the simulator and the detector.

Eight receivers start half a wavelength apart, and may slide along a 30 m cable. Close together they see the
same uncertain field, but share their noise too; the gradient finds the balance. Fresh trials measure the gain.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxvb

STEPS, TRIALS_A_STEP, DESIGN_SNR_DB = 100, 32, -20.0

paper = jaxvb.load_scene("paper")
start_m = (np.arange(8) - 3.5) * 1500 / 640 / 2


def on_cable(depths_m):
    return jnp.zeros((len(depths_m), 3)).at[:, 2].set(depths_m)


scene = jaxvb.make_scene(
    rate_hz=2048,
    samples=128,
    band_hz=(100, 800),
    channel=paper.channel,
    target=paper.target,
    positions_m=on_cable(start_m),
    noise=jaxvb.white_noise().correlated(length_m=5.0),
)


def mean_evidence(depths_m, key):
    """The mean log Bayes factor with a target present: how far apart the two hypotheses lie."""
    moved = scene.replace(positions_m=on_cable(depths_m))
    windows = jaxvb.simulate(key, moved, TRIALS_A_STEP, DESIGN_SNR_DB)
    return jaxvb.make_detector("evidence", moved, cued=True).score(windows).mean()


optimiser = optax.chain(optax.scale(-1), optax.adam(optax.cosine_decay_schedule(0.3, STEPS)))


@jax.jit
def ascend(depths_m, state, key):
    updates, state = optimiser.update(jax.grad(mean_evidence)(depths_m, key), state)
    return jnp.clip(optax.apply_updates(depths_m, updates), -15, 15), state


def snr90_db(depths_m):
    """SNR90 and its 95% interval, on trials that the ascent never saw."""
    moved = scene.replace(positions_m=on_cable(depths_m))
    study = jaxvb.Study(moved, [{"name": "evidence", "cued": True}], np.arange(-28, -10), trials=4000, seed=1)
    results = jaxvb.run_study(study)
    return [results[f"snr90_db{bound}"].item() for bound in ("", "_low", "_high")]


depths_m = jnp.asarray(start_m)
state = optimiser.init(depths_m)
for key in jax.random.split(jax.random.key(0), STEPS):
    depths_m, state = ascend(depths_m, state, key)

before, after = snr90_db(start_m), snr90_db(depths_m)
for label, depths, (estimate, low, high) in (("Before", start_m, before), ("After", depths_m, after)):
    print(f"{label}: SNR90 {estimate:.1f} dB ({low:.1f} to {high:.1f}) at", np.sort(depths).round(1), "m")
