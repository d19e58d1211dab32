"""Examines one worker's node, and says how to mend what is wrong with it."""

import os
import platform
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

import torch

from hpcc_dl import __version__, disk, gpus, machine
from hpcc_dl.cluster import meeting
from hpcc_dl.cluster.meeting import Place
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import OptionError, WorkerError
from hpcc_dl.networks.custom.source import SWITCH
from hpcc_dl.site_settings import FILE
from hpcc_dl.training.shelf import Shelf
from hpcc_dl.worker.caller import Caller

_LEAST_MEMORY = _LEAST_SPOOL = 2**30
_OPTIONAL = {
    "onnx": ["onnxscript"],
    "pretrained": ["transformers"],
    "tensorflow": ["tensorflow", "tensorflow_cpu"],
}


@dataclass(frozen=True)
class Problem:
    problem: str
    remedy: str


@dataclass(frozen=True)
class Findings:
    """As data_types.doctorRec."""

    host: str
    versions: str
    devices: str
    driver: str
    free_memory: int
    thor_reservation: int
    spool_folder: str
    spool_space: int
    allows_custom: bool
    problems: list[Problem]
    worker: int = 1
    reaches_others: bool = True


def examine() -> Findings:
    found, cores = gpus.visible(), machine.cores()
    obstacle = gpus.obstacle(gpus.build_named(torch.version.cuda), found)
    cards = [] if obstacle else [card.name for card in found.cards]
    memory, reserved, spool = machine.free_memory(), machine.thor_reservation(), disk.spool_folder()
    space = shutil.disk_usage(spool).free if os.access(spool, os.X_OK) else 0
    return Findings(
        socket.gethostname(),
        _versions(),
        ", ".join([*cards, f"{cores} CPU core{'s' * (cores > 1)}"]),
        found.driver,
        memory,
        reserved,
        str(spool),
        space,
        not SWITCH.exists(),
        [
            *([Problem(*obstacle)] if obstacle else []),
            *_memory_problems(memory, reserved),
            *_folder_problems(spool, space),
        ],
    )


def answer(caller: Caller, request: dict[str, Any]) -> None:
    """Gives this worker's own row, so that it arrives even where the workers cannot meet."""
    for _ in range(3):  # the model, the validation rows and the data, all empty
        list(caller.blocks())
    if (timeout := request["options"]["timeout"]) <= 0:
        raise OptionError(f"timeout: expected more than 0 seconds, received {timeout:g}.")
    rank, size, host, port = request.get("place", (0, 1, "", 0))
    findings = replace(examine(), worker=rank + 1)

    def give(problems: list[Problem], reaches_others: bool) -> None:
        problems = findings.problems + problems
        caller.result(replace(findings, problems=problems, reaches_others=reaches_others))
        wire.send(caller.line, Kind.END)

    def give_fault(fault: str) -> None:
        remedy = (
            "Let Thor's nodes reach each other on every TCP port in "
            "net.ipv4.ip_local_port_range. If a node is only slow, raise timeout."
        )
        give([Problem(fault.removesuffix(" model.doctor() tells."), remedy)], False)

    def abandon(fault: str) -> NoReturn:
        try:
            give_fault(fault)
        finally:
            os._exit(1)

    try:
        problems = _meet(Place(rank, size, host, port), timeout, abandon) if size > 1 else []
    except WorkerError as error:
        give_fault(str(error))
    except RuntimeError as error:  # torch's own, as when the first worker cannot reach itself
        give_fault(f"Worker {rank + 1} could not meet the others at {host}:{port}: {error}")
    else:
        give(problems, True)


def _meet(place: Place, timeout: float, abandon: Callable[[str], NoReturn]) -> list[Problem]:
    door = None if place.rank else meeting.open_door(place.host, place.port)
    own = _versions().split(", ")
    with meeting.joined(replace(place, door=door), timeout, abandon) as group:
        first = group.exchange(own)[0]
    # Nodes may differ in their Python, and in the build of PyTorch that their cards need.
    ours, theirs = ({one.partition("+")[0] for one in versions[1:]} for versions in (own, first))
    if ours == theirs:
        return []
    differing = f"This worker has {', '.join(own)}, and Worker 1 has {', '.join(first)}."
    return [Problem(differing, "Run scripts/install --all-nodes, then restart Thor and Roxie.")]


def _versions() -> str:
    versions = [f"Python {platform.python_version()}", f"DeepLearning {__version__}"]
    versions += [f"PyTorch {torch.__version__}", f"Keras {metadata.version('keras')}"]
    for extra, packages in _OPTIONAL.items():
        if any(list(metadata.distributions(name=package)) for package in packages):
            versions.append(f"with {extra}")
    return ", ".join(versions)


def _memory_problems(free: int, reserved: int) -> Iterator[Problem]:
    if free >= _LEAST_MEMORY:
        return
    scarce = f"Only {disk.megabytes(free)} of memory is free for training"
    if reserved:
        yield Problem(
            f"{scarce}, beside the {disk.megabytes(reserved)} that Thor has reserved.",
            "Lower Thor's globalMemorySize in environment.xml, and restart it.",
        )
    else:
        yield Problem(f"{scarce}.", "End other work, or give the node or container more memory.")


def _folder_problems(spool: Path, space: int) -> Iterator[Problem]:
    elsewhere = f"Set HPCC_DL_SPOOL in {FILE} to a folder on a large local disk."
    if fault := _unwritable(spool):
        yield Problem(f"Spools cannot be written in {spool}: {fault}.", elsewhere)
    elif space < _LEAST_SPOOL:
        yield Problem(f"The spool folder {spool} has only {disk.megabytes(space)} free.", elsewhere)
    shelves = Shelf.named("any").folder.parent  # which training makes, if it can
    if fault := _unwritable(next(filter(os.path.exists, [shelves, *shelves.parents]))):
        yield Problem(
            f"Checkpoints cannot be written in {shelves}: {fault}.",
            f"Set HPCC_DL_CHECKPOINTS in {FILE} to a folder of the platform's user.",
        )


def _unwritable(folder: Path) -> str:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return str(error.strerror)
    return ""
