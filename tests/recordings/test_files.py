import os
import struct
import sys

import numpy as np
import pytest
import scipy.io
import soundfile

from jaxvb import InputError, LiveDetector, load_detections
from jaxvb.recordings.files import fingerprint
from jaxvb.recordings.files.audio_files import probe_audio
from tests.recordings.sounds import RATE, assert_lines, assert_two_lines, search, two_lines, write


def patch(path, marker, offset, replacement):
    content = bytearray(path.read_bytes())
    position = content.index(marker) + offset
    content[position : position + len(replacement)] = replacement
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "kind", "subtype"),
    [
        *[("a.wav", "WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        ("a.wav", "WAVEX", "PCM_24"),
        ("a.wav", "RF64", "PCM_16"),
        ("a.w64", "W64", "PCM_16"),
        ("a.flac", "FLAC", "PCM_24"),
        ("a.aif", "AIFF", "PCM_16"),
        ("flac inside.wav", "FLAC", "PCM_16"),
        ("mp3 inside.wav", "MP3", "MPEG_LAYER_III"),
    ],
)
def test_every_format_gives_the_same_lines(tmp_path, name, kind, subtype):
    write(tmp_path / name, two_lines(rate=8000), 8000, format=kind, subtype=subtype)
    found = search(tmp_path)
    assert_two_lines(found)
    assert found.summary["complete"]
    assert found.files["note"].isna().all()


@pytest.mark.parametrize("rate", [1601, 5512, 44100, 96000])
def test_any_rate(tmp_path, rate):
    assert_two_lines(search(write(tmp_path / "a.wav", two_lines(rate=rate), rate)))


def test_odd_names_are_found_and_other_files_ignored(tmp_path):
    names = ["LOUD.WAV", "côte [1] (b).wav", "day 2/c.Flac"]
    for name in names:
        write(tmp_path / name, two_lines(10))
    for name in ("._LOUD.WAV", "LOUD.log.xml", "LOUD.sud", "notes.mat", ".DS_Store"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    found = search([tmp_path, tmp_path / "LOUD.WAV", tmp_path / "._LOUD.WAV"])
    assert sorted(found.lines["file"]) == sorted(2 * names)
    assert found.summary["complete"]


def test_linked_folders_are_searched_once(tmp_path):
    write(tmp_path / "disk" / "a.wav", two_lines(5))
    write(tmp_path / "in" / "b.wav", two_lines(5))
    (tmp_path / "in" / "day").symlink_to(tmp_path / "disk")
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    assert search(tmp_path / "in").files["file"].tolist() == ["b.wav", "day/a.wav"]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop an administrator
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    write(tmp_path / "a.wav", two_lines(5))
    write(tmp_path / "locked" / "b.wav", two_lines(5))
    monkeypatch.setattr(os, "scandir", scandir)
    summary = search(tmp_path).summary
    assert list(summary["skipped"]) == ["locked"] and not summary["complete"]


@pytest.mark.parametrize("counted", [0, 5 * RATE])
@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "W64", "AIFF"])
def test_samples_behind_a_stale_header_are_read(tmp_path, kind, counted):
    path = write(tmp_path / "a.wav", two_lines(), format=kind, subtype="PCM_24")
    whole, size = search(path).lines, 3 * counted
    if kind == "RF64":
        patch(path, b"ds64", 8, struct.pack("<QQQ", size + 96, size, counted))
    elif kind == "W64":
        patch(path, b"data", 16, struct.pack("<Q", size + 24))
    elif kind == "AIFF":
        patch(path, b"COMM", 10, struct.pack(">I", counted))
        patch(path, b"SSND", 4, struct.pack(">I", size + 8))
    else:
        patch(path, b"data", 4, struct.pack("<I", size))
        patch(path, b"RIFF", 4, struct.pack("<I", size + 36))
    read_by_library = soundfile.info(path).frames
    found = search(path)
    assert found.lines.equals(whole)
    assert found.summary["complete"]
    assert read_by_library == 30 * RATE or "holds 30.0 s" in found.files["note"][0]


@pytest.mark.parametrize("trailer", [b"LIST" + struct.pack("<I", 600) + b"x" * 600, b"ID3\4" + bytes(600)])
def test_metadata_after_the_samples_is_not_sound(tmp_path, trailer):
    path = write(tmp_path / "a.wav", two_lines(3))
    path.write_bytes(path.read_bytes() + trailer)
    assert (probe_audio(path).frames, probe_audio(path).note) == (3 * RATE, "")


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff", "a.w64", "a.caf", "a.au"])
def test_a_truncated_file_is_analysed_and_reported(tmp_path, name):
    path = write(tmp_path / name, two_lines(60))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    found = search(path)
    assert 27 < found.summary["analysed_s"] < 31
    assert_two_lines(found, found.summary["analysed_s"])
    assert "cut short" in found.files["note"][0]
    assert not found.summary["complete"]


@pytest.mark.parametrize(("count", "complete"), [(0, True), (5 * RATE, True), (2**32 - 1, False)])
def test_flac_whose_header_has_no_true_length(tmp_path, count, complete):
    path = write(tmp_path / "a.flac", two_lines())
    patch(path, b"fLaC", 22, struct.pack(">I", count))
    found = search(path)
    assert_two_lines(found)
    assert (found.summary["analysed_s"], found.summary["complete"]) == (30, complete)


def without_length_tag(content):
    """The tag fills the first frame, which here has 576 bytes."""
    assert b"Xing" in content[:576] and content[576:578] == content[:2]
    return content[576:]


@pytest.mark.parametrize(
    ("name", "change", "seconds", "note"),
    [
        ("a.mp3", without_length_tag, 12, None),
        ("a.mp3", lambda content: content + content, 24, "all are read"),
        ("a.mp3", lambda content: content[: len(content) // 2], 6, "cut short"),
        ("a.mp3", lambda content: without_length_tag(content)[:-100], 12, "cut short"),
        ("a.mp3", lambda content: content + bytes(9000), 12, None),
        ("a.caf", lambda content: content[:4084] + b"\xff" * 8 + content[4092:], 12, None),
        ("a.ogg", lambda content: content, 12, None),
        ("a.ogg", lambda content: content[: len(content) // 2], 5, "cut short"),
        ("a.ogg", lambda content: content[: content.rindex(b"OggS")], 11, "cut short"),
    ],
)
@pytest.mark.parametrize("start_gain", [0, 3])  # a decoder guesses an MP3's length from the size of its first frame
def test_compressed_files_are_judged_by_what_decodes(tmp_path, name, change, seconds, note, start_gain):
    samples = 0.3 * two_lines(12, 8000)
    samples[:4000] *= start_gain
    path = write(tmp_path / name, samples, 8000)
    path.write_bytes(change(path.read_bytes()))
    found = search(path)
    assert found.summary["recorded_s"] == pytest.approx(seconds, abs=1.2)
    assert found.summary["complete"] == (note != "cut short")
    assert note in found.files["note"][0] if note else found.files["note"].isna().all()


def test_packed_files_are_named_unless_they_were_unpacked(tmp_path):
    write(tmp_path / "wav" / "1234.230501120000.wav", two_lines(3))
    for name in ("1234.230501120000.sud", "1234.230501120003.SUD", "phone.m4a"):
        (tmp_path / name).write_bytes(bytes(99))
    summary = search(tmp_path).summary
    assert list(summary["skipped"]) == ["1234.230501120003.SUD", "phone.m4a"] and not summary["complete"]
    assert "SoundTrap Host" in summary["skipped"]["1234.230501120003.SUD"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_name_survives_the_tables(tmp_path):
    names = {b"caf\xe9.wav": "caf\\xe9.wav", b"a\rb.wav": None, b"\tc\n.wav": None, b"'=d.wav": None}
    for name in names:
        write(tmp_path / "in" / "x.wav", two_lines(5)).rename(tmp_path / "in" / os.fsdecode(name))
    search(tmp_path / "in", tmp_path / "out")
    found = load_detections(tmp_path / "out")
    assert set(found.lines["file"]) == {shown or name.decode() for name, shown in names.items()}
    assert len((tmp_path / "out" / "detections.Table.1.selections.txt").read_bytes().splitlines()) == 9


@pytest.mark.parametrize("read_whole_bytes", [2**28, 0])
def test_a_file_that_changed_in_its_middle_is_other_sound(tmp_path, monkeypatch, read_whole_bytes):
    monkeypatch.setattr(fingerprint, "_READ_WHOLE_BYTES", read_whole_bytes)
    path = write(tmp_path / "a.wav", two_lines(10))
    os.utime(path, (1e9, 1e9))
    search(path, tmp_path / "out")
    patch(path, b"data", 20_000, b"edit")
    if read_whole_bytes:
        os.utime(path, (1e9, 1e9))
    with pytest.raises(InputError, match="recordings"):
        search(path, tmp_path / "out")


def test_matlab_classes_set_the_full_scale_and_workspaces_are_not_sound(tmp_path):
    counts = np.rint(9000 * two_lines(10)).astype(np.int16)
    path, workspace = tmp_path / "a.mat", np.zeros(999, np.uint8)
    scipy.io.savemat(path, {"y": counts, "fs": RATE, "x" * 22: workspace})
    patch(path, b"x" * 22, 0, b"__function_workspace__")
    as_integers = search(path, sensitivity_db=170).lines["level_db_re_1upa"]
    patch(path, b"MATLAB", 144, b"\6")  # the class of doubles, whose whole numbers MATLAB stores as integers
    as_doubles = search(path, sensitivity_db=170).lines["level_db_re_1upa"]
    np.testing.assert_allclose(as_doubles - as_integers, [20 * np.log10(2**15)] * 2, atol=0.11)


def test_damage_inside_flac_costs_only_that_part(tmp_path):
    path = write(tmp_path / "a.flac", two_lines(60))
    patch(path, b"fLaC", path.stat().st_size // 2, bytes(200))
    found = search(path)
    assert_two_lines(found, 60)
    assert 0 < found.summary["left_out_channel_s"]["unreadable"] < 9
    assert found.files["status"][0] == "incomplete" and "damaged" in found.files["note"][0]
    assert not found.summary["complete"]


def test_plain_wav_over_four_gibibytes(tmp_path):
    path = write(tmp_path / "a.wav", np.zeros(1000))
    with path.open("r+b") as file:  # sparse, so it takes no room
        file.seek(44 + 2**32 + 1994)
        file.write(struct.pack("<3h", 1, -2, 3))
    file = probe_audio(path)
    reader = file.open()
    assert file.frames == 2**31 + 1000
    assert reader.read(file.frames - 3, file.frames).ravel().tolist() == [1, -2, 3]
    reader.close()


def test_bad_files_are_named_and_the_run_goes_on(tmp_path):
    write(tmp_path / "good.wav", two_lines())
    write(tmp_path / "header.wav", np.zeros(0))
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.flac").write_text("not sound" * 20)
    (tmp_path / "link.wav").symlink_to(tmp_path / "nowhere")
    found = search(tmp_path)
    assert_two_lines(found)
    causes = {"header.wav": "no samples", "empty.wav": "empty", "text.flac": "not a sound", "link.wav": "opened"}
    assert found.summary["skipped"].keys() == causes.keys()
    assert all(cause in found.summary["skipped"][name] for name, cause in causes.items())
    assert not found.summary["complete"]


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1)])
def test_npy_and_mat(tmp_path, shape):
    samples = two_lines().reshape(shape)
    np.save(tmp_path / "a.npy", samples)
    scipy.io.savemat(tmp_path / "a.mat", {"y": samples, "Fs": RATE})
    assert_two_lines(search(tmp_path / "a.npy", rate_hz=RATE))
    assert_two_lines(search(tmp_path / "a.mat"))


@pytest.mark.parametrize(("dtype", "full_scale", "zero"), [(">i2", 2**15, 0), ("i4", 2**31, 0), ("u1", 2**7, 2**7)])
def test_integer_arrays_have_the_full_scale_of_their_type(dtype, full_scale, zero):
    samples = np.rint(two_lines() * full_scale + zero).astype(dtype)
    live = LiveDetector(RATE, cues_hz=217, sensitivity_db=170)
    live.push(samples)
    for lines in (search(samples, cues_hz=217, sensitivity_db=170).lines, live.finish()):
        assert lines["level_db_re_1upa"].item() == pytest.approx(170 + 10 * np.log10(0.01 * 200 / RATE), abs=0.5)


def test_complex_samples_keep_the_sign_of_their_frequencies(tmp_path):
    times_s = np.arange(30 * RATE) / RATE
    samples = np.random.default_rng(0).standard_normal((len(times_s), 2)) @ [1, 1j]
    samples += 0.3 * np.exp(-2j * np.pi * 311.2 * times_s) + 0.3 * np.exp(2j * np.pi * 140.4 * times_s)
    np.save(tmp_path / "a.npy", samples)
    found = search(tmp_path, rate_hz=RATE, band_hz=(-350, 350))
    assert_lines(found, -311.2, 140.4)
    np.testing.assert_allclose(found.lines["snr_db_hz"], 10 * np.log10(0.3**2 * RATE / 2), atol=0.7)


def test_ambiguous_arrays_get_a_message(tmp_path):
    np.save(tmp_path / "windows.npy", np.zeros((100, 4096)))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    scipy.io.savemat(tmp_path / "two.mat", {"t": np.arange(60000), "y": two_lines()})
    for name, options, message in (
        ("windows.npy", {}, "--rate"),
        ("windows.npy", {"rate_hz": RATE}, "--time-axis"),
        ("objects.npy", {"rate_hz": RATE}, "array of numbers"),
        ("two.mat", {"rate_hz": RATE}, "t, y.*--variable"),
        ("two.mat", {"rate_hz": RATE, "variable": "Y"}, "'Y'.*one of t, y"),
    ):
        with pytest.raises(InputError, match=message):
            search(tmp_path / name, **options)
    assert_two_lines(search(tmp_path / "two.mat", rate_hz=RATE, variable="y"))
