"""Several devices, worker processes, and a real Dask cluster on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import xarray as xr

import jaxvb
from jaxvb.runtime import workers
from jaxvb.runtime.workers import run_tasks

COMMAND = ("-c", "from jaxvb.cli.app import main; main()", "study")
SCORES = ["present_scores", "absent_scores", "calibration_scores"]


@pytest.fixture(scope="module")
def study_file(small_scene_file):
    (small_scene_file.parent / "mine.py").write_text("def peak(window):\n    return abs(window).max()\n")
    path = small_scene_file.with_name("study.toml")
    path.write_text(
        'scene = "small.toml"\nsnr_db = [-14, -10]\ntrials = 3001\ncalibration_trials = 8000\n'
        'detectors = ["periodogram", { function = "mine.py:peak" }]\n'
    )
    return path


@pytest.fixture(scope="module")
def expected(study_file):
    return jaxvb.run_study(study_file)


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


def test_trials_are_split_over_devices_and_do_not_depend_on_their_number(study_file, expected, run_python, tmp_path):
    script = (
        "import sys, numpy, jaxvb; from jaxvb.evaluation.trials import _over_devices\n"
        "parts = _over_devices(lambda shared, part: part * 0 + len(part), None, numpy.zeros(6))\n"
        "assert len(parts.devices()) == 3 and parts.tolist() == [2] * 6\n"
        "jaxvb.run_study(sys.argv[1], sys.argv[2])"
    )
    run = run_python("-c", script, study_file, tmp_path, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
    assert run.returncode == 0, run.stderr
    xr.testing.assert_allclose(jaxvb.load_results(tmp_path)[SCORES], expected[SCORES], rtol=1e-4)


def test_local_workers_give_the_same_results(study_file, expected, run_python, tmp_path):
    pytest.importorskip("distributed")
    run = run_python(*COMMAND, study_file, "--out", tmp_path, "--workers", 2)
    assert (run.returncode, run.stderr) == (0, "")
    xr.testing.assert_equal(jaxvb.load_results(tmp_path), expected)


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(study_file, expected, scheduler):
    address = scheduler.scheduler_address
    options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:
        processes = []
        for _ in range(2):
            command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
            processes.append(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        scheduler.wait_for_workers(2, timeout=120)
        killed_at = []

        def kill_one(done, total):
            if done > total / 5 and not killed_at:
                processes[0].kill()
                killed_at.append(done / total)

        xr.testing.assert_equal(jaxvb.run_study(study_file, scheduler=address, progress=kill_one), expected)
        assert killed_at[0] < 0.5
        assert processes[0].wait(timeout=30) != 0

        def refuse(task):
            raise jaxvb.InputError(f"no {task}")

        with pytest.raises(jaxvb.InputError, match=r"no \('a', 1\)"):
            list(run_tasks(refuse, [("a", 1)], scheduler=address))


def test_a_scheduler_without_workers_is_an_error_and_not_a_hang(scheduler, monkeypatch):
    monkeypatch.setattr(workers, "NO_WORKER_TIMEOUT_S", 0.5)
    with pytest.raises(jaxvb.JaxvbError, match="dask worker tcp://127.0.0.1"):
        list(run_tasks(abs, [1], scheduler=scheduler.scheduler_address))


def test_a_cluster_of_paused_workers_is_an_error_and_not_a_hang(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "NO_WORKER_TIMEOUT_S", 0.5)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, memory_limit="1MB", silence_logs=50, **local) as cluster:
        while cluster.scheduler.running:
            time.sleep(0.02)
        with pytest.raises(jaxvb.JaxvbError, match="paused.*--memory-limit"):
            list(run_tasks(abs, [1], scheduler=cluster.scheduler_address))


def test_an_unreachable_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved:  # bound, so that nothing else is there, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(jaxvb.InputError, match=f"No Dask scheduler answers at '{address}'"):
            list(run_tasks(abs, [1], scheduler=address))
    with pytest.raises(jaxvb.InputError, match="write it as tcp://HOST:8786"):
        workers.check_workers(1, "tcp://127.0.0.1:port")


def test_requests_that_cannot_be_met(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    for options, message in [
        ({"workers": 2}, r"dask\[distributed\]"),
        ({"workers": 0}, "1 or more"),
        ({"workers": 2, "scheduler": "x"}, "either"),
    ]:
        with pytest.raises(jaxvb.InputError, match=message):
            list(run_tasks(abs, [1], **options))


@pytest.mark.parametrize("threads", [1, 3])
def test_every_task_comes_back_with_its_index(threads):
    def slow_square(task):
        time.sleep(0.002 * (task % 3))
        return task**2

    assert dict(run_tasks(slow_square, iter(range(40)), threads=threads)) == dict(enumerate(np.arange(40) ** 2))


def test_a_detector_that_has_scored_can_travel(small_scene):
    cloudpickle = pytest.importorskip("cloudpickle")
    detector, windows = jaxvb.make_detector("f-glrt", small_scene), jaxvb.simulate(0, small_scene, 3)
    expected = detector.score(windows)
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(detector)).score(windows), expected)
