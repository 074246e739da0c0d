"""Find weak tones in underwater sound when the ocean is not known exactly."""

import lazy_loader

# Names load on first use, so that `jaxvb --help` need not import JAX. They are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
