import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """Real recordings, which the project does not ship: set JAXVB_TEST_DATA to their folder."""
    folder = os.environ.get("JAXVB_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("JAXVB_TEST_DATA does not name a folder of real recordings")
    return Path(folder)


@pytest.fixture
def float64():
    import jax

    with jax.enable_x64(True):
        yield
