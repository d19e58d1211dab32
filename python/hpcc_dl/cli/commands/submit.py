"""The `hpcc-dl submit` and `hpcc-dl job` commands."""

import argparse
import errno
import os
import shlex
import sys
from functools import partial
from pathlib import Path

from hpcc_dl.cli import flags, paths
from hpcc_dl.cluster.schedulers import job as jobs
from hpcc_dl.cluster.schedulers.interface import Resources
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError, TrainingError
from hpcc_dl.records.selection import Selection


def register(commands: flags.Commands) -> None:
    submit = commands.add_parser(
        "submit", help="send a training to Grid Engine or Slurm", allow_abbrev=False
    )
    submit.add_argument("--scheduler", required=True, choices=sorted(jobs.SCHEDULERS))
    flags.add(submit, "resources", Resources)
    submit.add_argument("command", choices=["train"])
    submit.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="its own arguments")
    submit.set_defaults(run=partial(_submit, commands.choices))

    job = commands.add_parser("job", help="follow or cancel what was submitted")
    actions = job.add_subparsers(required=True, metavar="ACTION")
    for name, run, meaning in (
        ("status", _status, "print waiting, running, done, failed or cancelled"),
        ("logs", _logs, "print what the job has printed"),
        ("cancel", _cancel, "end the job"),
    ):
        action = actions.add_parser(name, help=meaning)
        action.add_argument("job", type=Path, help="the folder that submit printed")
        action.set_defaults(run=run)
    actions.choices["logs"].add_argument(
        "--follow", action="store_true", help="go on until the job ends, and fail if it does"
    )


def _submit(parsers: dict[str, argparse.ArgumentParser], arguments: argparse.Namespace) -> None:
    resources = flags.read(arguments, Resources)
    try:
        shlex.split(resources.scheduler_flags)
    except ValueError as error:
        raise OptionError(f"--scheduler-flags: {error}.") from error
    _check_training(parsers[arguments.command].parse_args(arguments.rest))
    command = [sys.executable, "-P", "-m", "hpcc_dl.cli", arguments.command, *arguments.rest]
    job = jobs.submit(arguments.scheduler, resources, command)
    print(f"Submitted to {job.scheduler} as job {job.id}.", file=sys.stderr)
    print(job.folder.name)


def _check_training(train: argparse.Namespace) -> None:
    """Finds a slip now, and not after hours in the queue."""
    flags.read(train, Selection)
    flags.read(train, FitOptions)
    inputs = paths.training_inputs(train)
    for path in filter(None, [*inputs, train.start_from]):
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    paths.check_writable(train.out, inputs)


def _status(arguments: argparse.Namespace) -> None:
    print(jobs.status(jobs.load(arguments.job)))


def _logs(arguments: argparse.Namespace) -> None:
    job = jobs.load(arguments.job)
    for text in jobs.log(job, arguments.follow):
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    if arguments.follow and (status := jobs.status(job)).state != "done":
        raise TrainingError(f"{job.folder.name} {status}")


def _cancel(arguments: argparse.Namespace) -> None:
    jobs.cancel(jobs.load(arguments.job))
