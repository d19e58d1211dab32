"""Declares the commands that search one file for the records of another."""

import argparse
import importlib
from pathlib import Path

from hpcc_dl.cli import flags
from hpcc_dl.cli.commands.jobs import add_reading_flags
from hpcc_dl.matching.settings import LinkOptions, NearestOptions


def register(commands: flags.Commands) -> None:
    link = _command(commands, "link", "print the pairs of records that match, as CSV")
    link.add_argument("model", type=Path, help="a file that train --pairs wrote")
    link.add_argument("left", type=Path, help="records, without the model's prefixes")
    link.add_argument("right", type=Path, nargs="?", help="default: link the first with itself")
    flags.add(link, "linking", LinkOptions, ["target"])

    nearest = _command(commands, "nearest", "print each query's nearest candidates, as CSV")
    nearest.add_argument("model", help="a file that train wrote, or an encoder's name")
    nearest.add_argument("queries", type=Path, help="the records to find neighbours for")
    nearest.add_argument("candidates", type=Path, help="the records to look among")
    nearest.add_argument(
        "--pretrained", action="store_true", help="the model is on Hugging Face, or a folder"
    )
    flags.add(nearest, "searching", NearestOptions, ["threshold", "target"])


def _command(commands: flags.Commands, name: str, meaning: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=meaning, description=meaning[0].upper() + meaning[1:] + ".", allow_abbrev=False
    )
    parser.add_argument("--allow-code", action="store_true", help="let a model's source run")
    add_reading_flags(parser)
    parser.set_defaults(
        run=lambda given: getattr(importlib.import_module("hpcc_dl.cli.searches"), name)(given)
    )
    return parser
