"""The entry point."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from hpcc_dl import __version__, site_settings
from hpcc_dl.cli.commands import (
    bundle,
    datasets,
    doctor,
    exchange,
    jobs,
    matching,
    models,
    monitoring,
    report,
    review,
    submit,
)
from hpcc_dl.errors import DeepLearningError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="hpcc-dl", description="Trains and uses DeepLearning's models without a cluster."
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for family in (
        jobs,
        matching,
        review,
        report,
        monitoring,
        submit,
        exchange,
        models,
        datasets,
        bundle,
        doctor,
    ):
        family.register(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, as files are read
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        site_settings.apply()
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except DeepLearningError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"hpcc-dl: {message}", file=sys.stderr)
    return 1
