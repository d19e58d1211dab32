"""The `hpcc-dl datasets` commands."""

import argparse
from pathlib import Path

from hpcc_dl.cli import flags, platform
from hpcc_dl.datasets import catalog, store


def register(commands: flags.Commands) -> None:
    datasets = commands.add_parser("datasets", help="get the example data sets, and spray them")
    actions = datasets.add_subparsers(required=True, metavar="ACTION")

    actions.add_parser("list", help="show the data sets").set_defaults(run=_list)

    get = actions.add_parser("get", help="write sprayable files, and print their paths")
    _add_selection(get)
    get.set_defaults(run=_get)

    spray = actions.add_parser("spray", help="get data sets, and load them as logical files")
    _add_selection(spray)
    platform.add_flags(spray)
    spray.set_defaults(run=_spray)


def _add_selection(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(data_set.name for data_set in catalog.DATA_SETS)
    parser.add_argument("names", nargs="+", metavar="NAME", help=f"{names} or all")
    parser.add_argument(
        "--from",
        dest="origin",
        type=Path,
        metavar="FOLDER",
        help="take the publisher's files from this folder or below it, and download nothing",
    )
    parser.add_argument(
        "--to",
        dest="folder",
        type=Path,
        metavar="FOLDER",
        help="where sprayable files are kept (default: hpcc-dl/datasets in the user's cache)",
    )


def _list(_: argparse.Namespace) -> None:
    for data_set in catalog.DATA_SETS:
        logical_names = " ".join(file.logical_name for file in data_set.files)
        print(f"{data_set.name:<15}{data_set.summary:<33}{logical_names}")


def _get(arguments: argparse.Namespace) -> None:
    for data_set in catalog.select(arguments.names):
        print(*store.get(data_set, arguments.origin, arguments.folder), sep="\n")


def _spray(arguments: argparse.Namespace) -> None:
    data_sets = catalog.select(arguments.names)
    sprayer = platform.sprayer(arguments)
    for data_set in data_sets:
        paths = store.get(data_set, arguments.origin, arguments.folder)
        for path, file in zip(paths, data_set.files, strict=True):
            sprayer.spray(path, file.logical_name, **file.format.spray_options)
            print(f"Sprayed {file.logical_name}", flush=True)
