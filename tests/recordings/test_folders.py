"""A results folder belongs to one run, and survives failures to write."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

import jaxvb
from jaxvb.recordings.results import growing
from tests.recordings.sounds import assert_two_lines, search, two_lines, write


@pytest.fixture
def recordings(tmp_path):
    for seed in range(3):
        write(tmp_path / "in" / f"take{seed}.wav", two_lines(5, seed=seed))
    return tmp_path / "in"


def test_a_folder_in_use_is_refused(tmp_path, recordings):
    def run_again(done_s, total_s):
        with pytest.raises(jaxvb.InputError, match="in use by another run"):
            search(recordings, tmp_path / "out")

    search(recordings, tmp_path / "out", progress=run_again)
    assert jaxvb.load_detections(tmp_path / "out").tracks.equals(search(recordings).tracks)


def test_a_dead_run_does_not_block_its_folder(tmp_path):
    path = write(tmp_path / "a.wav", two_lines())
    script = "import os, sys, jaxvb; jaxvb.detect(*sys.argv[1:], band_hz=(100, 800), progress=lambda *_: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", script, path, tmp_path / "out"]).returncode == 9
    assert_two_lines(search(path, tmp_path / "out"))


def refuse(monkeypatch, names, error):
    """Files with these names cannot be opened or replaced, as on Windows while a spreadsheet shows them."""

    def guarded(method, target):
        def call(*arguments, **options):
            if Path(arguments[target]).name in names:
                raise error
            return method(*arguments, **options)

        return call

    monkeypatch.setattr(Path, "open", guarded(Path.open, 0))
    monkeypatch.setattr(Path, "replace", guarded(Path.replace, 1))


def test_tables_that_are_open_elsewhere_do_not_end_the_run(tmp_path, recordings, monkeypatch):
    opened = {"detections.csv", "tracks.csv"}
    refuse(monkeypatch, opened, PermissionError(errno.EACCES, "Access is denied"))
    monkeypatch.setattr(growing, "_WRITE_EVERY_S", -1e9)
    search(recordings, tmp_path / "out", progress=lambda done_s, total_s: done_s >= 10 and opened.clear())
    assert jaxvb.load_detections(tmp_path / "out").tracks.equals(search(recordings).tracks)


@pytest.mark.parametrize("name", ["1.npz", "tracks.csv", "detections.csv"])
def test_a_failed_write_names_its_file_and_the_run_resumes(tmp_path, recordings, monkeypatch, name):
    with monkeypatch.context() as patch:
        refuse(patch, {name}, OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(jaxvb.JaxvbError, match=f"Cannot write .*{name}: No space.*resume"):
            search(recordings, tmp_path / "out")
    assert search(recordings, tmp_path / "out").tracks.equals(search(recordings).tracks)
