import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# BLAS's idle threads spin, which slows the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """Real recordings, which the project does not ship: set JAXVB_TEST_DATA to their folder."""
    folder = os.environ.get("JAXVB_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("JAXVB_TEST_DATA does not name a folder of real recordings")
    return Path(folder)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Each compiled kernel takes memory maps, and the whole suite would pass Linux's limit on them."""
    yield
    jax.clear_caches()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
