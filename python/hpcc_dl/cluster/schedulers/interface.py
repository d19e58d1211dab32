"""What is asked of a batch scheduler, and what it answers."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from hpcc_dl.errors import OptionError, WorkerError
from hpcc_dl.options import COUNT, TEXT, Options, option

_ANSWER_SECONDS = 120


class NoAnswer(WorkerError):
    """The scheduler may still do what it was asked."""


@dataclass(frozen=True)
class Resources(Options):
    nodes: int = option(1, COUNT, "machines, each of which runs one worker")
    cores: int = option(1, COUNT, "cores on each node")
    gpus: int | None = option(None, COUNT, "slurm: GPUs on each node")
    time_limit: int | None = option(None, COUNT, "minutes after which the scheduler ends the job")
    queue: str | None = option(None, TEXT, "the queue or partition")
    pe: str | None = option(None, TEXT, "sge: the parallel environment, for more than one core")
    scheduler_flags: str = option("", TEXT, "more for qsub or sbatch, as in ='--mem=16G -A lab'")


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    cores: int


@dataclass(frozen=True)
class Status:
    state: Literal["waiting", "running", "done", "failed", "cancelled"]
    reason: str = ""

    @property
    def is_final(self) -> bool:
        return self.state not in ("waiting", "running")

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


class Scheduler(Protocol):
    def submit(self, script: Path, log: str, resources: Resources) -> str:
        """Gives the new job's id. The job starts in the script's folder, and has its name."""

    def status(self, job_id: str, name: str) -> Status | None:
        """None once the job has left the queue. Ids come round again, so the name must match."""

    def cancel(self, job_id: str) -> None: ...

    def granted(self) -> list[Node]:
        """Inside a job: its nodes, this one first."""

    def remote(self, node: Node) -> list[str]:
        """Inside a job: what to put before a command for it to run on another of its nodes."""


def check_folder(script: Path, patterns: str) -> None:
    """A scheduler expands its own patterns in the job's folder, and then cannot find it."""
    place = script.parents[1]
    for character in set(patterns) & set(str(place)):
        raise OptionError(
            f'The scheduler takes the "{character}" in {place} for a pattern. '
            "Submit from another folder."
        )


def ask(program: str, *arguments: str, folder: Path | None = None) -> str:
    """Runs one of a scheduler's commands, and gives what it prints."""
    if not shutil.which(program):
        raise WorkerError(f"{program} is not on PATH. Run this on a machine that submits jobs.")
    try:
        finished = subprocess.run(
            [program, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{program} gave no answer in {_ANSWER_SECONDS} s.") from None
    if finished.returncode:
        said = (finished.stderr or finished.stdout).strip()
        # A client gives up on a busy server sooner than we do, and the request still stands.
        failure = NoAnswer if re.search("timed? ?out", said, re.IGNORECASE) else WorkerError
        raise failure(f"{program} failed: {said}")
    return finished.stdout
