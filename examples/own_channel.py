"""A channel of your own: a source near the surface, heard directly and by its inverted image."""

import jax
import jax.numpy as jnp

import jaxvb


def lloyd_mirror(parameters, frequencies_hz, positions_m):
    """Any JAX function that returns the complex response [receiver, frequency]."""
    range_m, depth_m = parameters["range_m"], parameters["source_depth_m"]

    def path(source_m):
        length_m = jnp.hypot(range_m, positions_m[:, 2:] - source_m)
        # Leaving out the delay that all paths share keeps the response smooth in frequency.
        delay_s = (length_m - range_m) / parameters["sound_speed_m_s"]
        return jnp.exp(-2j * jnp.pi * frequencies_hz[None, :] * delay_s) / length_m

    return path(depth_m) - path(-depth_m)


channel = jaxvb.FunctionChannel(
    lloyd_mirror,
    {
        "range_m": jaxvb.Uniform(200, 600),
        "source_depth_m": jaxvb.Uniform(5, 30),
        "sound_speed_m_s": jaxvb.Gaussian(1500, 5),
    },
)
scene = jaxvb.make_scene(
    rate_hz=1024,
    samples=256,
    band_hz=(100, 400),
    channel=channel,
    positions_m=[[0, 0, depth_m] for depth_m in range(20, 100, 5)],
    target=jaxvb.Target([150, 300], tolerance_hz=1),
)
detector = jaxvb.make_detector("evidence", scene, cued=True)

trial = jaxvb.draw_trial(jax.random.key(0), scene)
window = trial.window(snr_db=-10)
print(f"Log Bayes factor: {detector.score(window):.0f} with the source, {detector.score(trial.noise):.0f} without")

best, truth = detector.locate(window).best, scene.channel_parameters(trial.environment)
for name in ("range_m", "source_depth_m"):
    print(f"{name}: {best.parameters[name]:.1f} ± {best.std[name]:.1f}, and truly {truth[name]:.1f}")
