"""Declares the commands that run jobs. Their frameworks load only once one is chosen."""

import argparse
import importlib
from collections.abc import Collection
from pathlib import Path

from hpcc_dl.cli import flags
from hpcc_dl.config import FitOptions, IntervalOptions, ScoreOptions
from hpcc_dl.records.selection import OF_SERIES, Selection
from hpcc_dl.review.settings import SegmentOptions
from hpcc_dl.tuning.settings import SearchOptions


def register(commands: flags.Commands) -> None:
    train = _command(commands, "train", "train a model on a file")
    train.add_argument("--start-from", type=Path, metavar="MODEL", help="a model to start from")
    _add_training_flags(train)

    tune = _command(commands, "tune", "search for the best model")
    space = tune.add_argument_group("the space")
    for flag, words, meaning in (
        ("--choice", ("NAME", "VALUE"), "values to try, as in: --choice hidden 64 256,128"),
        ("--between", ("NAME", "LOW HIGH"), "a range, as in: --between decay 1e-4 0.1 log"),
    ):
        space.add_argument(
            flag, nargs="+", action="append", default=[], metavar=words, help=meaning
        )
    flags.add(tune, "the search", SearchOptions)
    # A trial trains on one worker, and only its outcome is saved.
    unused = ["strategy", "compress", "sync_every", "staleness"]
    _add_training_flags(tune, [*unused, "checkpoint_steps", "checkpoint_minutes"])

    evaluate = _command(commands, "evaluate", "measure a model on labelled rows")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--weight", help="a field that says how much each row counts")
    evaluate.add_argument("--roles", help="how to cut the field of --by: 'postcode: category'")
    flags.add(evaluate, "evaluation", SegmentOptions)

    score = _command(commands, "score", "print rows with their predictions, as CSV")
    score.add_argument("--prefix", default="", help="put before the name of each added column")
    score.add_argument("--one-hot", action="store_true", help="print only each row's one-hot class")
    flags.add(score, "scoring", IntervalOptions)

    forecast = _command(commands, "forecast", "print the next steps of each series, as CSV")
    forecast.add_argument("--prefix", default="", help="put before value, low and high")
    forecast.add_argument("--explain", action="store_true", help="add each other field's effect")
    unused = ["threshold", "allow_unseen", "bad_rows", "target"]
    flags.add(forecast, "running", ScoreOptions, unused)

    describe = _command(commands, "describe", "show how each field would be read")
    flags.add(describe, "fields", Selection, without=OF_SERIES)


def _add_training_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    parser.add_argument("--out", type=Path, required=True, help="where to write the model")
    parser.add_argument("--validation", type=Path, metavar="FILE", help="rows to validate on")
    network = parser.add_argument_group("network (default: one that suits the data)")
    choice = network.add_mutually_exclusive_group()
    choice.add_argument("--tabular", action="store_true", help="the network for tables")
    choice.add_argument("--mlp", metavar="SIZES", help="hidden sizes, such as 512,512")
    choice.add_argument("--cnn", metavar="FILTERS", help="filters by block, such as 32,64")
    choice.add_argument("--network", type=Path, metavar="FILE", help="JSON from ECL or from Keras")
    choice.add_argument("--custom", type=Path, metavar="FILE", help="Python that defines build()")
    choice.add_argument("--pretrained", metavar="NAME", help="on Hugging Face, or a folder")
    network.add_argument("--fine-tune", action="store_true", help="train that encoder too")
    flags.add(parser, "fields", Selection)
    flags.add(parser, "training", FitOptions, without)


def _command(commands: flags.Commands, name: str, meaning: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=meaning, description=meaning.capitalize() + ".", allow_abbrev=False
    )
    if name in ("evaluate", "score", "forecast"):
        parser.add_argument("model", type=Path, help="a file that train wrote")
    kinds = "CSV, TSV, JSON Lines, Parquet, .npz, fixed-size records, or a folder of pictures"
    parser.add_argument("file", type=Path, help=kinds)
    if name not in ("describe", "tune"):
        parser.add_argument("--allow-code", action="store_true", help="let a model's source run")
    add_reading_flags(parser)
    module = f"hpcc_dl.cli.commands.{name}" if name in ("tune", "forecast") else "hpcc_dl.cli.runs"
    parser.set_defaults(run=lambda given: getattr(importlib.import_module(module), name)(given))
    return parser


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file")
    group.add_argument("--layout", help="of fixed-size records: 'INTEGER1 label; DATA784 image'")
    group.add_argument(
        "--format", choices=["csv", "jsonl", "parquet", "npz"], help="default: by the file's suffix"
    )
    group.add_argument("--separator", help="one character, or tab")
    group.add_argument("--decimal", help="the decimal mark: . or ,")
    group.add_argument("--encoding", help="such as cp1252 (default: UTF-8)")
    group.add_argument(
        "--missing", default="", metavar="WORDS", help="more words for a missing value"
    )
    group.add_argument(
        "--columns", default="", metavar="NAMES", help="for a file without a header row"
    )
    group.add_argument(
        "--date-order", metavar="dmy|mdy|ymd", help="settles dates such as 01/02/2024"
    )
    group.add_argument(
        "--earliest-year", type=int, metavar="YEAR", help="settles the century of 03/04/68"
    )
