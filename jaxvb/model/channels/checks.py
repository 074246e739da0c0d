"""Checks that the channels' physical parameters share."""

from jaxvb.errors import InputError
from jaxvb.model.priors import Prior
from jaxvb.numerics.checks import require


def require_scalar(name: str, prior: Prior) -> None:
    if shape := prior.nominal.shape:
        raise InputError(f"{name} has shape {shape}; give one number, or one prior such as {{low = ..., high = ...}}.")


def require_speed(name: str, prior: Prior) -> None:
    """Catches a speed in km/s."""
    require(name, prior.nominal, lambda speed: speed >= 100, "a sound speed in metres a second")
