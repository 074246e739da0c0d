"""Run from the repository's root, as `python -m experiments.recordings PART`."""

import argparse
from pathlib import Path

import jaxvb
from experiments.recordings import bounds, checks, clips, false_alarms, sensitivity, soap, tuning
from experiments.recordings.cases import CASES
from experiments.recordings.columns import BASELINES, OURS
from jaxvb.model.soundscape import INTERFERENCE


def _sensitivity(arguments: argparse.Namespace) -> None:
    if arguments.ambient and not arguments.out:
        raise jaxvb.InputError("--ambient needs --out, to keep its figures apart from those in white noise.")
    folder = arguments.out or sensitivity.MEASURED
    sizes = arguments.trials, arguments.empty, arguments.seed
    sensitivity.measure(arguments.columns, arguments.cases, folder, *sizes, arguments.ambient)
    print(sensitivity.table(folder))


def _bounds(arguments: argparse.Namespace) -> None:
    bounds.measure(sensitivity.MEASURED, arguments.trials, arguments.seed)
    print(sensitivity.table(sensitivity.MEASURED))


def _false_alarms(arguments: argparse.Namespace) -> None:
    print(false_alarms.HEADING)
    for name in arguments.noises:
        rows = false_alarms.table_rows(name, arguments.seed, arguments.hours, arguments.rate, arguments.kinds)
        print(*rows, sep="\n", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)

    part = parts.add_parser("sensitivity", help="measure some cells of the table, and print all that are stored")
    part.set_defaults(run=_sensitivity)
    part.add_argument("--columns", nargs="*", choices=OURS + BASELINES, default=OURS, help="none only prints")
    part.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    part.add_argument("--trials", type=int, default=400, help="at each of two or three levels")
    part.add_argument("--empty", type=int, default=2000, help="clips that set a threshold, or count detect's alarms")
    part.add_argument("--ambient", type=Path, help="a recording without lines, of over 64 s, to inject lines into")
    part.add_argument("--out", type=Path, help="a folder for the figures, in place of the published ones")
    part.add_argument("--seed", type=int, default=0)

    part = parts.add_parser("bounds", help="measure the best possible detector's column of the table, and store it")
    part.set_defaults(run=_bounds)
    part.add_argument("--trials", type=int, default=10000, help="at each of two levels")
    part.add_argument("--seed", type=int, default=0)

    part = parts.add_parser("tune", help="choose the baselines' options, and store them")
    part.set_defaults(run=lambda arguments: tuning.tune(arguments.columns, arguments.cases, arguments.trials))
    part.add_argument("--columns", nargs="+", choices=BASELINES, default=BASELINES)
    part.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    part.add_argument("--trials", type=int, default=256, help="with the source, and as many again without it")

    part = parts.add_parser("false-alarms", help="count rows in sound that holds no line")
    part.set_defaults(run=_false_alarms)
    part.add_argument("--noises", nargs="+", choices=false_alarms.NOISES, default=list(false_alarms.NOISES))
    part.add_argument("--kinds", nargs="*", choices=INTERFERENCE, help="in every mixed hour; by default, at random")
    part.add_argument("--hours", type=float, help="of each noise")
    part.add_argument("--rate", type=float, help="the false alarms an hour to ask for")
    part.add_argument("--seed", type=int, default=0)

    part = parts.add_parser("checks", help="count what each check of the search removes")
    part.set_defaults(run=lambda given: print(*checks.table(given.segments, given.files, given.seed), sep="\n"))
    part.add_argument("files", nargs="*", type=Path, help="real recordings of noise")
    part.add_argument("--segments", type=int, default=14, help="of 512 s, for each kind of interference")
    part.add_argument("--seed", type=int, default=0)

    part = parts.add_parser("soapcw", help="check the viterbi detector against soapcw")
    part.set_defaults(run=lambda arguments: soap.compare(seed=0, count=96))

    part = parts.add_parser("clips", help="list the lines of real recordings")
    part.set_defaults(run=lambda arguments: clips.describe(arguments.files))
    part.add_argument("files", nargs="+", type=Path)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except jaxvb.JaxvbError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
