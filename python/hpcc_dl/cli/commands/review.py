"""The commands lift, best-threshold and compare. Their frameworks load only once one is chosen."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from hpcc_dl.cli import flags, paths
from hpcc_dl.cli.commands import jobs
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.records.selection import Selection
from hpcc_dl.review.settings import LiftOptions, ThresholdOptions


def register(commands: flags.Commands) -> None:
    def add(
        name: str,
        meaning: str,
        run: Callable[[argparse.Namespace], None],
        options: type[EvaluateOptions],
    ) -> None:
        parser = commands.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
        if name == "compare":
            parser.add_argument("champion", type=Path, help="the model in use")
            parser.add_argument("challenger", type=Path, help="another, which may replace it")
        else:
            parser.add_argument("model", type=Path, help="a file that train wrote")
        parser.add_argument("file", type=Path, help="labelled rows that training did not see")
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--weight", help="a field that says how much each row counts")
        parser.add_argument("--allow-code", action="store_true", help="let a model's source run")
        flags.add(parser, "measuring", options, without=["threshold"])
        jobs.add_reading_flags(parser)
        parser.set_defaults(run=run)

    add("lift", "show gains and calibration, a row a decile", _lift, LiftOptions)
    add("best-threshold", "find the threshold for a goal", _best_threshold, ThresholdOptions)
    add("compare", "measure two models on the same rows", _compare, EvaluateOptions)


def _lift(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.review.curve import lift

    model, options = runs.load(arguments.model, arguments), flags.read(arguments, LiftOptions)
    found = lift(model, options, runs.labelled(arguments.file, arguments, model)).result()
    if arguments.json:
        print(json.dumps(found))
        return
    overall = ("ks", "gini")
    runs.print_rows(found["deciles"], without=overall)
    print()
    runs.print_table([(name, found[name]) for name in overall])


def _best_threshold(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.review.thresholds import best_threshold

    model, options = runs.load(arguments.model, arguments), flags.read(arguments, ThresholdOptions)
    found = best_threshold(model, options, runs.labelled(arguments.file, arguments, model)).result()
    if arguments.json:
        print(json.dumps(found))
    else:  # with every digit of the threshold, since rows may lie just beside it
        runs.print_table([*(found | {"threshold": str(found["threshold"])}).items()])


def _compare(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.review.comparison import Comparison

    models = [runs.load(path, arguments) for path in (arguments.champion, arguments.challenger)]
    options, selection = flags.read(arguments, EvaluateOptions), flags.read(arguments, Selection)
    comparison = Comparison(models, options, selection)
    with paths.rereadable(arguments.file) as path:
        # Each reads the file as it read its training rows.
        for side, model in zip(comparison.sides, models, strict=True):
            for chunk in runs.labelled(path, arguments, model).chunks:
                for contender in side:
                    contender.add(chunk)
    if arguments.json:
        print(json.dumps(comparison.result()))
    else:
        runs.print_rows(comparison.result()["metrics"])
