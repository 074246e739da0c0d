import os
import subprocess
import sys

import pytest

import jaxvb

SMALL_SCENE = """
base = "paper"
[sampling]
rate_hz = 2048
samples = 256
[dictionary]
band_hz = [200, 800]
spacing_hz = 8
"""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Trained weights must not reach, or come from, the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def small_scene_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "small.toml"
    path.write_text(SMALL_SCENE)
    return path


@pytest.fixture(scope="session")
def small_scene(small_scene_file):
    return jaxvb.load_scene(small_scene_file)


@pytest.fixture(scope="session")
def run_python():
    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)

    return run
