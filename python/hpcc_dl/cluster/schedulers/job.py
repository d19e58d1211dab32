"""A submitted job: a folder on the shared disk, through which it is followed and cancelled."""

import dataclasses
import itertools
import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpcc_dl.cluster.schedulers import sge, slurm
from hpcc_dl.cluster.schedulers.interface import NoAnswer, Resources, Scheduler, Status
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import OptionError

SCHEDULERS: dict[str, Scheduler] = {"sge": sge, "slurm": slurm}
# -P keeps a file of the user's, such as random.py, from standing in for a module.
LAUNCHER = (sys.executable, "-P", "-m", "hpcc_dl.cluster.schedulers.launch")

_FORMAT = 1
_LONGEST_PAUSE = 10.0


@dataclass(frozen=True)
class Job:
    """`command` runs on every node, in the folder above the job's own."""

    folder: Path
    scheduler: str
    command: Sequence[str]
    id: str = ""

    @property
    def rendezvous(self) -> Path:
        return self.folder / "rendezvous"

    @property
    def failure(self) -> Path:
        return self.folder / "failed"

    @property
    def success(self) -> Path:
        return self.folder / "done"


def submit(scheduler: str, resources: Resources, command: Sequence[str]) -> Job:
    job = Job(_new_folder(), scheduler, command)
    script = job.folder / "job.sh"
    try:
        # The command itself travels as JSON, and never meets a shell.
        _write(job)
        script.write_text(f"#!/bin/sh\nexec {shlex.join([*LAUNCHER, str(job.folder)])}\n")
        job_id = SCHEDULERS[scheduler].submit(script, "log", resources)
    except NoAnswer as error:
        raise NoAnswer(
            f"{error} If it has queued the job, that is named {job.folder.name} and needs the "
            "folder of that name. Otherwise delete the folder."
        ) from None
    except Exception:
        shutil.rmtree(job.folder)
        raise
    job = dataclasses.replace(job, id=job_id)
    _write(job)
    return job


def load(folder: Path) -> Job:
    try:
        stored = json.loads((folder / "job.json").read_bytes())
        if stored["format"] != _FORMAT:
            raise OptionError(f"{folder}: expected format {_FORMAT}, received {stored['format']}.")
        return Job(folder.resolve(), stored["scheduler"], stored["command"], stored["id"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise OptionError(f"Expected the folder that submit printed, received {folder}.") from None


def status(job: Job) -> Status:
    queued = None if job.success.exists() else _in_queue(job)
    # Listing the folder makes an NFS client notice what another has just written there.
    marks = {path.name for path in job.folder.iterdir()}
    if job.success.name in marks:
        return Status("done")
    if queued:
        return queued
    if "cancelled" in marks:
        return Status("cancelled")
    if job.failure.name in marks:
        return Status("failed", job.failure.read_text())
    if "log" not in marks:
        return Status("failed", f"it never started. Do the nodes share {job.folder.parent}?")
    return Status("failed", "the scheduler ended it, as it does at a limit of time or memory.")


def cancel(job: Job) -> None:
    if job.success.exists() or not _in_queue(job):
        raise OptionError(f"{job.folder.name} has already ended ({status(job).state}).")
    # First, or whoever follows the job could find it gone without a reason.
    (mark := job.folder / "cancelled").touch()
    try:
        SCHEDULERS[job.scheduler].cancel(job.id)
    except Exception:
        mark.unlink()
        raise


def log(job: Job, follow: bool = False) -> Iterator[bytes]:
    """What every node has printed so far or, with `follow`, until the job ends."""
    position, pause = 0, 0.2
    while True:
        is_last = not follow or status(job).is_final
        with suppress(FileNotFoundError), (job.folder / "log").open("rb") as file:
            file.seek(position)
            yield file.read()
            position = file.tell()
        if is_last:
            return
        # A scheduler is shared, and its keepers mind being asked often.
        time.sleep(pause := min(_LONGEST_PAUSE, pause * 1.2))


def _in_queue(job: Job) -> Status | None:
    return SCHEDULERS[job.scheduler].status(job.id, job.folder.name)


def _new_folder() -> Path:
    numbers = itertools.count(1)
    while True:
        folder = Path.cwd() / f"hpcc-dl-job-{next(numbers)}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _write(job: Job) -> None:
    stored = {"format": _FORMAT, "scheduler": job.scheduler, "command": job.command, "id": job.id}
    write_whole(job.folder / "job.json", json.dumps(stored, indent=2).encode() + b"\n")
