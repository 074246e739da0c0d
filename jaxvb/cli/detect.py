"""`jaxvb detect`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jaxvb.cli.messages import option_names
from jaxvb.cli.progress import progress_bar
from jaxvb.errors import InputError

if TYPE_CHECKING:
    from jaxvb.recordings.results.detections import Detections

_SEARCH, _FILES, _ARRAYS, _RUNNING = "Search", "Files and times", "Channels", "Running"
_SHOWN = 12
_OPTIONS = {
    "band_hz": "--band",
    "cues_hz": "--cue",
    "cue_width_hz": "--cue-width",
    "exclude_hz": "--exclude",
    "channels": "--channel",
    "sensitivity_db": "--sensitivity",
    "sound_speed_m_s": "--sound-speed",
    "rate_hz": "--rate",
    "utc_offset_h": "--utc-offset",
    **{
        name: f"--{name.replace('_', '-')}"
        for name in (
            *("false_alarms_per_hour", "detector", "single_window", "scene", "cued", "calibrate_on", "geometry"),
            *("variable", "time_axis", "time_pattern", "workers", "scheduler"),
        )
    },
}
_LEFT_OUT = {
    "dropout": "dropouts",
    "non_finite": "samples that are not numbers",
    "clipped": "clipping that would make false lines",
    "unreadable": "damage",
}


def detect(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Recordings, or folders of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the results, or one to resume.")],
    band: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="In Hz. By default 10 to 4000, as far as the rate allows."),
    ] = None,
    false_alarms_per_hour: Annotated[float, Option(help="False lines for each hour of sound.")] = 0.1,
    detector: Annotated[
        str, Option(help="evidence follows lines through time. The others, such as vb-emd, score single windows.")
    ] = "evidence",
    scene: Annotated[str | None, Option(help="A built-in name or a TOML file: its band, array and window.")] = None,
    cue: Annotated[
        list[float] | None,
        Option(metavar="HZ", help="Search only near this line. Repeatable.", rich_help_panel=_SEARCH),
    ] = None,
    cue_width: Annotated[float, Option(metavar="HZ", help="How far from each cue.", rich_help_panel=_SEARCH)] = 2.0,
    cued: Annotated[bool, Option("--cued", help="Take the cues from the scene.", rich_help_panel=_SEARCH)] = False,
    exclude: Annotated[
        list[str] | None, Option(metavar="LOW-HIGH", help="Leave out this band. Repeatable.", rich_help_panel=_SEARCH)
    ] = None,
    calibrate_on: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Set the threshold on these recordings without a target.", rich_help_panel=_SEARCH),
    ] = None,
    single_window: Annotated[
        bool, Option("--single-window", help="Make evidence score each window alone.", rich_help_panel=_SEARCH)
    ] = False,
    channel: Annotated[
        list[int] | None, Option(help="Use only this channel, from 1. Repeatable.", rich_help_panel=_ARRAYS)
    ] = None,
    geometry: Annotated[
        Path | None, Option(help="A table of hydrophone positions, for bearings.", rich_help_panel=_ARRAYS)
    ] = None,
    sound_speed: Annotated[float, Option(help="In m/s, for bearings.", rich_help_panel=_ARRAYS)] = 1500.0,
    sensitivity: Annotated[
        float | None, Option(metavar="DB", help="dB re full scale per µPa, for levels.", rich_help_panel=_FILES)
    ] = None,
    time_pattern: Annotated[
        str | None, Option(help="The time in the names, such as %d%m%Y-%H%M%S.", rich_help_panel=_FILES)
    ] = None,
    utc_offset: Annotated[
        float | None, Option(metavar="HOURS", help="How far the names are ahead of UTC.", rich_help_panel=_FILES)
    ] = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="Of .npy and .mat files.", rich_help_panel=_FILES)] = None,
    variable: Annotated[str | None, Option(help="The samples in a .mat file.", rich_help_panel=_FILES)] = None,
    time_axis: Annotated[int | None, Option(help="0 or 1, in .npy and .mat files.", rich_help_panel=_FILES)] = None,
    workers: Annotated[int, Option(help="Worker processes on this machine.", rich_help_panel=_RUNNING)] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask cluster that can read the files.", rich_help_panel=_RUNNING)
    ] = None,
) -> None:
    """Find the lines in recordings. The exit status is 1 if some of the sound was left out."""
    from jaxvb.recordings.run import detect as run

    out = out.expanduser()
    with option_names(**_OPTIONS), progress_bar("Searching", "Repeat the command to resume.") as progress:
        found = run(
            paths,
            out,
            scene=scene,
            geometry=geometry,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            band_hz=band,
            false_alarms_per_hour=false_alarms_per_hour,
            detector=detector,
            single_window=single_window,
            cues_hz=cue or (),
            cue_width_hz=cue_width,
            cued=cued,
            exclude_hz=[_band(text) for text in exclude or ()],
            channels=channel or (),
            calibrate_on=calibrate_on or (),
            sensitivity_db=sensitivity,
            sound_speed_m_s=sound_speed,
            rate_hz=rate,
            variable=variable,
            time_axis=time_axis,
            time_pattern=time_pattern,
            utc_offset_h=utc_offset,
        )
    if not (out / "lofargram.png").exists():
        from jaxvb.plots.lofargram import plot_lofargram

        plot_lofargram(found, out / "lofargram.png")
    _report(found, out, cued=bool(cue or cued))
    if not found.summary["complete"]:
        raise typer.Exit(1)


def _band(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"\s*(-?\d+\.?\d*)\s*[-–: ]\s*(-?\d+\.?\d*)\s*", text)
    if match is None:
        raise InputError(f"--exclude is '{text}'; write two frequencies in Hz, as in 59.5-60.5.")
    return float(match[1]), float(match[2])


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 600 else f"{seconds:.1f} s"


def _report(found: "Detections", out: Path, cued: bool) -> None:
    from jaxvb.runtime.output import one_line

    summary, lines = found.summary, found.lines
    noted = found.files[found.files["note"].notna()].sort_values("status", ascending=False, kind="stable")
    groups = noted.groupby(["status", "note"], sort=False)["file"].agg(["first", "size"])
    for (status, note), first, count in groups.head(_SHOWN).itertuples():
        names = first + f" and {count - 1} more" * (count > 1)
        typer.echo(
            one_line(f"{'Skipped' if status == 'skipped' else 'Note on'} {names}: {note.rstrip('.')}."), err=True
        )
    if len(groups) > _SHOWN:
        typer.echo(f"files.csv has notes on {groups['size'].iloc[_SHOWN:].sum()} more files.", err=True)
    for fault, seconds in summary["left_out_channel_s"].items():
        if seconds:
            typer.echo(f"Left out for {_LEFT_OUT[fault]}: {_duration(seconds)}, summed over channels.", err=True)
    if summary["calibration_tones"]:
        typer.echo(f"Left out as SoundTrap calibration tones: {summary['calibration_tones']} lines.", err=True)
    if summary["threshold_raised_by"]:
        typer.echo(f"Calibration raised the threshold by {summary['threshold_raised_by']:g}.", err=True)
    bands = " or ".join(f"{low:g} to {high:g} Hz" for low, high in summary["bands_hz"])
    typer.echo(
        f"{len(lines)} line{'s' * (len(lines) != 1)} in {_duration(summary['analysed_s'])} analysed "
        f"of {_duration(summary['recorded_s'])} recorded, {'near the cues' if cued else f'from {bands}'}."
    )
    if len(lines):
        shown = lines.nlargest(_SHOWN, "evidence").sort_values("frequency_hz")
        if len(lines) > _SHOWN:
            typer.echo(f"The {_SHOWN} with the most evidence:")
        columns = [
            "frequency_hz",
            "width_hz",
            "snr_db_hz",
            "level_db_re_1upa",
            "start_s",
            "end_s",
            "fundamental_hz",
            "bearing_deg",
            "likely_hum",
            "file",
        ]
        shown = shown.assign(bearing_deg=shown["bearing_deg"].mask(shown["bearing_ambiguous"].fillna(False)))
        shown = shown.assign(width_hz=shown["width_hz"].where(shown["width_hz"] > 0))
        shown = shown[columns].assign(file=shown["file"].map(one_line)).dropna(axis=1, how="all")
        typer.echo(shown.to_string(index=False, na_rep="", float_format="{:.1f}".format))
    typer.echo(f"Results are in {out}.{'' if summary['complete'] else ' They are incomplete: not all was searched.'}")
