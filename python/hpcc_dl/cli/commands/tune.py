"""The command that searches for the best model."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from hpcc_dl.cli import flags, paths, runs
from hpcc_dl.cli.inputs import open_training
from hpcc_dl.cli.terminal import Terminal
from hpcc_dl.cluster import environment
from hpcc_dl.config import FitOptions
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import OptionError
from hpcc_dl.jobs import search
from hpcc_dl.models import model as stored
from hpcc_dl.options import NOT_NEGATIVE
from hpcc_dl.records.selection import Selection
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Space


def tune(arguments: argparse.Namespace) -> None:
    selection, options = flags.read(arguments, Selection), flags.read(arguments, FitOptions)
    settings = flags.read(arguments, SearchOptions)
    paths.check_writable(arguments.out, paths.training_inputs(arguments))
    dimensions = [*map(_choice, arguments.choice), *map(_range, arguments.between)]
    space = Space.of(dimensions, runs.network_text(arguments), options)
    data, validation = open_training(arguments, selection, None)
    world = environment.world(options.timeout)
    data, validation = runs.own(data, world), validation and runs.own(validation, world)
    with closing(Terminal()) as terminal:
        model = search.search(space, settings, data, terminal, validation, world=world)
    if model:
        write_whole(arguments.out, stored.to_bytes(model))
        rows = model.provenance.leaderboard
        runs.print_table([list(rows[0]), *(list(row.values()) for row in rows)])


def _choice(words: list[str]) -> dict[str, Any]:
    name, *choices = words
    if name == "network":
        choices = [paths.read_text(Path(path)) for path in choices]
    return {"name": name, "choices": choices}


def _range(words: list[str]) -> dict[str, Any]:
    if len(words) < 3 or words[3:] not in ([], ["log"]):
        raise OptionError(f"--between: expected NAME LOW HIGH [log], received {' '.join(words)}.")
    low, high = (NOT_NEGATIVE.parse("--between", word) for word in words[1:3])
    return {"name": words[0], "low": low, "high": high, "logarithmic": len(words) > 3}
