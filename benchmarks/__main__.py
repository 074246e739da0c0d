"""Measure every speed figure in docs/performance.md, on whatever device JAX finds.

Each part is saved as it ends, so repeating the command measures only what is missing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks import array_speed, detect_speed, detector_speed, peers, study_speed
from benchmarks.timing import best_seconds, describe_device, in_fresh_process, seconds
from jaxvb.runtime.output import claim_folder, write_table


def measure_commands() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:

        def command(*words: str) -> int:
            program = [sys.executable, "-c", "from jaxvb.cli.app import main; main()", *words]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "cache"))}
            return subprocess.run(program, cwd=folder, env=environment, check=True, capture_output=True).returncode

        return [
            {"command": "jaxvb --help", "seconds": best_seconds(lambda: command("--help"))},
            {"command": "jaxvb demo, first run", "seconds": seconds(lambda: command("demo"))},
            {"command": "jaxvb demo, again", "seconds": best_seconds(lambda: command("demo"), 3, budget_s=15)},
        ]


PARTS = {
    "detectors": detector_speed.measure_detectors,
    "peers": peers.measure_peers,
    "growth": detector_speed.measure_growth,
    "stream": detector_speed.measure_stream,
    "commands": measure_commands,
    "study": lambda: in_fresh_process(study_speed.measure),
    "arrays": lambda: in_fresh_process(array_speed.measure),
    "array-memory": lambda: in_fresh_process(array_speed.measure_memory),
    "waveguide": lambda: in_fresh_process(array_speed.measure_waveguide),
    "detect": lambda: [detect_speed.measure_detect(hours, repeats) for hours, repeats in ((1, 1), (6, 2))],
}


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if isinstance(value, str):
            return value
        return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    rows = [list(table.columns), ["---"] * table.shape[1], *table.map(cell).values.tolist()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _plot(table: pd.DataFrame, device: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, rows = figure.subplots(), table.sort_values("batched (µs)", ascending=False)
    axes.plot(rows["batched (µs)"], rows["detector"], "o", color="#0072B2", label="batched")
    axes.plot(rows["one window (µs)"], rows["detector"], "o", color="#0072B2", fillstyle="none", label="one window")
    axes.plot(1000 * rows["paper (ms)"], rows["detector"], "x", color="#D55E00", label="the paper, on its machine")
    axes.axvline(rows["SciPy (µs)"].median(), color="black", linestyle=":", label="SciPy periodogram")
    axes.set(xscale="log", xlabel="Time for a window (µs)", title=device)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main(out: Path, only: list[str]) -> None:
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)  # compile times are from cold
    device = in_fresh_process(describe_device)
    claim_folder(out, {"format": "jaxvb benchmarks", "format_version": 1, "device": device})
    for name in only:
        if not (out / f"{name}.csv").exists():
            print(f"Measuring {name}", flush=True)
            write_table(pd.DataFrame(PARTS[name]()), out / f"{name}.csv")
    tables = {name: pd.read_csv(out / f"{name}.csv") for name in PARTS if (out / f"{name}.csv").exists()}
    report = "\n\n".join([f"# {device}", *(f"## {name}\n\n{_markdown(table)}" for name, table in tables.items())])
    (out / "benchmarks.md").write_text(report + "\n", encoding="utf-8")
    if "detectors" in tables:
        _plot(tables["detectors"], device, out / "speed.png")
    print(report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for tables and plots")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="measure only these parts")
    main(**vars(parser.parse_args()))
