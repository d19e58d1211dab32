"""The flags by which a command reaches a cluster's files."""

import argparse
import getpass
import os
import sys
from pathlib import Path

from hpcc_dl.datasets.dfuplus import Dfuplus
from hpcc_dl.datasets.spray import Sprayer
from hpcc_dl.errors import OptionError


def add_login_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--server", default="http://127.0.0.1:8010", help="ECL Watch (default: %(default)s)"
    )
    parser.add_argument(
        "--username",
        default=os.environ.get("ECL_USER_NAME", ""),
        help="the password is taken from $ECL_PASSWORD, or asked for (default: $ECL_USER_NAME)",
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Those of a command that moves files through a drop zone."""
    add_login_flags(parser)
    parser.add_argument(
        "--cluster", default="mythor", help="the group to spray to (default: %(default)s)"
    )
    parser.add_argument(
        "--drop-zone",
        type=Path,
        default="/var/lib/HPCCSystems/mydropzone",
        metavar="FOLDER",
        help="a drop zone on this machine (default: %(default)s)",
    )


def login(arguments: argparse.Namespace) -> Dfuplus:
    return Dfuplus(arguments.server, arguments.username, _password(arguments.username))


def sprayer(arguments: argparse.Namespace) -> Sprayer:
    return Sprayer(login(arguments), arguments.cluster, arguments.drop_zone)


def _password(username: str) -> str:
    if not username:
        return ""
    if "ECL_PASSWORD" in os.environ:
        return os.environ["ECL_PASSWORD"]
    if not sys.stdin.isatty():
        raise OptionError(f'No terminal to ask for the password of "{username}". Set ECL_PASSWORD.')
    return getpass.getpass(f"Password for {username}: ")
