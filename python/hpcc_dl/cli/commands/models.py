"""The `hpcc-dl models` commands."""

import argparse
from pathlib import Path

from hpcc_dl.cli import flags, platform
from hpcc_dl.datasets import saved_models
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import ModelError, OptionError

_NAME = "a logical file name, such as models::churn"
_COLUMNS = ("name", "saved", "size", "task", "target", "wuid", "version")


def register(commands: flags.Commands) -> None:
    models = commands.add_parser("models", help="list a cluster's models, or move one")
    actions = models.add_subparsers(required=True, metavar="ACTION")

    put = actions.add_parser("put", help="save a model's file on a cluster, for model.load")
    put.add_argument("file", type=Path, help="a file that train wrote")
    put.add_argument("name", help=_NAME)
    put.add_argument("--target", default="hthor", help="runs the save (default: %(default)s)")
    platform.add_flags(put)
    put.set_defaults(run=_put)

    get = actions.add_parser("get", help="write a model that model.save stored to a file")
    get.add_argument("name", help=_NAME)
    get.add_argument("file", type=Path, help="where to write the model")
    platform.add_flags(get)
    get.set_defaults(run=_get)

    listing = actions.add_parser("list", help="print a row for each model that model.save stored")
    listing.add_argument("names", nargs="?", default="*", help="such as 'models::*'")
    listing.add_argument("--target", default="hthor", help="runs the list (default: %(default)s)")
    platform.add_login_flags(listing)
    listing.set_defaults(run=_list)


def _put(arguments: argparse.Namespace) -> None:
    content, sprayer = arguments.file.read_bytes(), platform.sprayer(arguments)
    try:
        version = saved_models.put(sprayer, content, arguments.name, arguments.target)
    except ModelError as error:
        raise ModelError(f"{arguments.file}: {error}") from error
    print(f"Saved {arguments.name}, version {version}")


def _list(arguments: argparse.Namespace) -> None:
    from hpcc_dl.cli.runs import print_table  # which loads the frameworks

    rows = saved_models.listed(platform.login(arguments), arguments.names, arguments.target)
    print_table([_COLUMNS, *([row[name] or None for name in _COLUMNS] for row in rows)])


def _get(arguments: argparse.Namespace) -> None:
    file = arguments.file
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise OptionError(f"Expected a file in a folder that exists, received {file}.")
    content, version = saved_models.get(platform.sprayer(arguments), arguments.name)
    write_whole(file, content)
    print(f"Wrote {file}, version {version}")
