"""The scenes of a sweep: each uncertainty source at each mismatch."""

from collections.abc import Collection

import equinox as eqx

from jaxvb.errors import InputError
from jaxvb.model.channels.base import POSITION_PARAMETERS
from jaxvb.model.channels.multipath import Multipath
from jaxvb.model.priors import Fixed, Gaussian, Prior, Transformed, Uniform
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require_choice

# Sound speed and depth act on a multipath channel only through its delays.
_GROUPS = {"delay": ("sound_speed_error_m_s", "delay_error_s", "depth_error_m"), "gain": ("gain_error_db",)}


def with_uncertainty(scene: Scene, source: str) -> Scene:
    """The scene in which only `source` is uncertain. The source's position stays as uncertain as it was.

    `source` is "combined" (everything), "frequency" (Doppler), "environment" (the whole ocean), "delay", "gain",
    or the name of one of the channel's parameters.
    """
    ocean = [name for name in scene.channel_slices() if name not in POSITION_PARAMETERS]
    sources: dict[str, Collection[str]] = {"combined": ocean, "frequency": (), "environment": ocean}
    if isinstance(scene.channel, Multipath):
        sources |= {group: names for group, names in _GROUPS.items() if set(names) & set(ocean)}
    sources |= {name: (name,) for name in ocean}
    if source in _GROUPS and source not in sources:
        raise InputError(f"uncertainty is '{source}', but this channel has none; choose from {', '.join(sources)}.")
    require_choice("uncertainty", source, sources)
    if source == "combined":
        return scene
    known = [name for name in ocean if name not in sources[source]]
    channel, target = scene.channel, scene.target
    if known:
        channel = eqx.tree_at(lambda tree: [tree.priors()[name] for name in known], channel, replace_fn=_collapsed)
    if source != "frequency":
        target = eqx.tree_at(lambda tree: tree.doppler, target, replace_fn=_collapsed)
    return scene.replace(channel=channel, target=target)


def _collapsed(prior: Prior) -> Prior:
    """The prior with no width. It keeps its dimension, so that trials keep their random numbers."""
    if isinstance(prior, Transformed):
        return Transformed(_collapsed(prior.base), prior.function)
    nominal = prior.nominal
    if isinstance(prior, Uniform):
        return Uniform(nominal, nominal)
    return prior if isinstance(prior, Fixed) else Gaussian(nominal, 0 * nominal)
