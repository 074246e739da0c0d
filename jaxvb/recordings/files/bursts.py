"""Files with gaps inside them."""

from typing import NamedTuple


class Burst(NamedTuple):
    """Unbroken sound in a file that was not recorded in one go."""

    first_frame: int
    frames: int
    after_s: float  # from the start of the file's recording
