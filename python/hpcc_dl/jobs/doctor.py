"""Examines one worker's node, and says how to mend what is wrong with it."""

import os
import platform
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch

from hpcc_dl import __version__, disk, gpus, machine, pod
from hpcc_dl.networks.custom.source import SWITCH
from hpcc_dl.training.checkpoints.folder import CheckpointFolder

_LEAST_MEMORY = _LEAST_SPOOL = 2**30
_OPTIONAL = {
    "chronos": ["chronos-forecasting"],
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
        versions_in_use(),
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


def versions_in_use() -> str:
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
            "Lower workerMemory.query, or raise workerResources.memory, in the Helm chart's values."
            if pod.is_here()
            else "Lower Thor's globalMemorySize in environment.xml, and restart it.",
        )
    else:
        yield Problem(f"{scarce}.", "End other work, or give the node or container more memory.")


def _folder_problems(spool: Path, space: int) -> Iterator[Problem]:
    elsewhere = f"Set HPCC_DL_SPOOL in {pod.settings()} to a folder on a large local disk."
    if fault := _unwritable(spool):
        yield Problem(f"Spools cannot be written in {spool}: {fault}.", elsewhere)
    elif space < _LEAST_SPOOL:
        yield Problem(f"The spool folder {spool} has only {disk.megabytes(space)} free.", elsewhere)
    checkpoint_root = CheckpointFolder.named("any").path.parent  # which training makes, if it can
    if fault := _unwritable(
        next(filter(os.path.exists, [checkpoint_root, *checkpoint_root.parents]))
    ):
        yield Problem(
            f"Checkpoints cannot be written in {checkpoint_root}: {fault}.",
            f"Set HPCC_DL_CHECKPOINTS in {pod.settings()} to a folder of the platform's user.",
        )


def _unwritable(folder: Path) -> str:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return str(error.strerror)
    return ""
