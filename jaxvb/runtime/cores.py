"""How many cores this process may use. It stands apart from `batching`, so that asking imports no JAX."""

import os
from functools import cache


@cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
