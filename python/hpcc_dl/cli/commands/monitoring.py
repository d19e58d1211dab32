"""The commands drift and inspect. Their frameworks load only once one is chosen."""

import argparse
import json
from pathlib import Path

from hpcc_dl.cli import flags
from hpcc_dl.cli.commands import jobs
from hpcc_dl.config import EvaluateOptions

_SHARES = ("missing_share", "unseen_share", "out_of_range_share")


def register(commands: flags.Commands) -> None:
    drift = _command(commands, "drift", "compare rows with those that a model was trained on")
    drift.add_argument("file", type=Path, help="rows, which need no labels")
    drift.add_argument("--allow-code", action="store_true", help="let a model's source run")
    flags.add(drift, "predicting", EvaluateOptions, without=["threshold", "allow_unseen", "target"])
    jobs.add_reading_flags(drift)
    drift.set_defaults(run=_drift)

    inspect = _command(commands, "inspect", "show what a model is, and what it was trained on")
    inspect.set_defaults(run=_inspect, allow_code=True)  # since no network is built


def _command(commands: flags.Commands, name: str, meaning: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=meaning, description=meaning, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a file that train wrote")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _drift(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.cli.inputs import open_unlabelled
    from hpcc_dl.inference.scorer import Scorer
    from hpcc_dl.review.drift.detection import Drift

    model = runs.load(arguments.model, arguments)
    drift = Drift(model, Scorer(model, flags.read(arguments, EvaluateOptions)))
    for chunk, _ in open_unlabelled(arguments, model):
        drift.add(chunk)
    found = drift.result()
    if arguments.json:
        print(json.dumps(found))
        return
    shares = (f"{name} (training)" for name in _SHARES)
    table = [["field", "drifted", "stability_index", *shares, "note"]]
    for row in [*found["fields"], found["prediction"]]:
        figures = ["-"] * (1 + len(_SHARES))
        if row["stability_index"] is not None:
            pairs = ((row[name], row[f"training_{name}"]) for name in _SHARES)
            figures = [f"{row['stability_index']:.3f}", *(f"{a:.1%} ({b:.1%})" for a, b in pairs)]
        table.append([row["field"], "YES" if row["drifted"] else "no", *figures, row["note"]])
    runs.print_table(table)


def _inspect(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli import runs
    from hpcc_dl.models.inspection import inspect

    found = inspect(runs.load(arguments.model, arguments))
    if arguments.json:
        print(json.dumps(found))
        return
    tables = [
        [("field", "role"), *(own.values() for own in found.pop("fields"))],
        [("option", "value"), *found.pop("options").items()],
        [("library", "version"), *found.pop("libraries").items()],
    ]
    runs.print_table(
        [(k, (", ".join(v) or None) if isinstance(v, list) else v) for k, v in found.items()]
    )
    for table in tables:
        if table[1:]:
            print()
            runs.print_table(list(map(list, table)))
