"""Long runs: cuts, blocks, workers and interruptions change nothing."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxvb
from jaxvb.recordings.plan import Plan
from tests.recordings.sounds import BAND, RATE, assert_lines, noise, search, tone, two_lines, write

SECONDS = 1100.4
MEASURED = ["line", "frequency_hz", "low_hz", "high_hz", "drift_hz_per_s", "snr_db_hz", "evidence", "end_time"]
START = datetime(2023, 5, 1)


@pytest.fixture(scope="module")
def samples():
    lines = tone(SECONDS, 150.2, 8, drift=0.002) + tone(SECONDS, 333, 15, 430, 540) + tone(SECONDS, 610, 1, 100, 300)
    return np.rint(1000 * (noise(SECONDS) + lines)).astype(np.int16)


@pytest.fixture(scope="module")
def recording(tmp_path_factory, samples):
    return write(tmp_path_factory.mktemp("whole") / f"{START:%Y%m%d_%H%M%S}.wav", samples)


@pytest.fixture(scope="module")
def whole(recording, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    found = search(recording, out)
    assert_lines(found, 151.3, 333, 610)
    return found, out


def assert_same_files(first, second):
    for name in ("detections.csv", "tracks.csv", "files.csv", "summary.json", "detections.Table.1.selections.txt"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@settings(max_examples=4)
@given(st.sets(st.integers(1, 219), min_size=1, max_size=12))
def test_cutting_into_files_changes_nothing(tmp_path_factory, samples, whole, cuts):
    folder, starts = tmp_path_factory.mktemp("cut"), [0, *sorted(5 * RATE * cut + cut for cut in cuts)]
    for index, (start, part) in enumerate(zip(starts, np.split(samples, starts[1:]), strict=True)):
        write(folder / f"{START + timedelta(seconds=start / RATE):%Y%m%d_%H%M%S.%f}.{('wav', 'flac')[index % 2]}", part)
    found = search(folder)
    assert found.lines[MEASURED].equals(whole[0].lines[MEASURED])
    assert found.tracks["frequency_hz"].equals(whole[0].tracks["frequency_hz"])
    assert found.summary["analysed_s"] == SECONDS


@settings(max_examples=4)
@given(st.lists(st.integers(0, int(SECONDS * RATE)), max_size=30))
def test_a_live_stream_gives_the_same_lines(samples, whole, cuts):
    live = jaxvb.LiveDetector(RATE, band_hz=BAND, start=START)
    tables = [live.push(block) for block in np.split(samples, sorted(cuts))]
    lines = pd.concat([table for table in (*tables, live.finish()) if len(table)]).sort_values("line")
    assert lines[MEASURED].values.tolist() == whole[0].lines[MEASURED].values.tolist()
    assert len(live.take_tracks()) == len(whole[0].tracks)
    assert live.summary["analysed_s"] == SECONDS


def test_a_live_stream_shows_its_lines_before_they_end():
    live = jaxvb.LiveDetector(RATE, band_hz=BAND)
    assert live.push(two_lines(20)).empty
    assert_lines(live.current(), 217.3, 503.9)
    assert_lines(live.finish(), 217.3, 503.9)
    with pytest.raises(jaxvb.InputError, match="finished"):
        live.push(two_lines(1))


def test_an_interrupted_run_resumes_to_the_same_files(tmp_path, recording, whole, monkeypatch):
    def interrupt(done_s, total_s):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(recording, tmp_path, progress=interrupt)
    assert len(pd.read_csv(tmp_path / "tracks.csv")) > 50
    assert not (tmp_path / "summary.json").exists()
    with pytest.raises(jaxvb.InputError, match="false_alarms_per_hour"):
        search(recording, tmp_path, false_alarms_per_hour=1)
    analysed, analyse = [], Plan.analyse
    monkeypatch.setattr(Plan, "analyse", lambda *arguments: analysed.append(arguments[2]) or analyse(*arguments))
    search(recording, tmp_path)
    assert 0 not in [span.start_s for span in analysed]
    assert_same_files(tmp_path, whole[1])


def test_workers_give_the_same_files(tmp_path, recording, whole):
    pytest.importorskip("distributed")
    search(recording, tmp_path, workers=2)
    assert_same_files(tmp_path, whole[1])


def test_a_cluster_gives_the_same_files(tmp_path, recording, whole):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local) as cluster:
        search(recording, tmp_path, scheduler=cluster.scheduler_address)
    assert_same_files(tmp_path, whole[1])


def test_a_finished_run_is_kept_and_other_sound_is_refused(tmp_path):
    path, out = write(tmp_path / "a.wav", two_lines()), tmp_path / "out"
    first = search(path, out)
    (out / "detections.Table.1.selections.txt").write_text("my notes")
    pd.testing.assert_frame_equal(search(path, out).lines, first.lines)
    assert (out / "detections.Table.1.selections.txt").read_text() == "my notes"
    with pytest.raises(jaxvb.InputError, match="recordings"):
        search(write(path, two_lines(seed=1)), out)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_results_open(tmp_path, version):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples" / f"detections-{version}", tmp_path / "copy")
    found = jaxvb.load_detections(folder)
    assert_lines(found, 217.3)
    assert found.lines["width_hz"].isna().tolist() == [version == 1]
    assert len(found.tracks) == 3 and np.nanmax(found.overview.power) > 50
    (folder / "summary.json").write_text(json.dumps(found.summary | {"format_version": 99}))
    with pytest.raises(jaxvb.InputError, match="upgrade"):
        jaxvb.load_detections(folder)
