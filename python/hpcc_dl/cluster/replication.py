"""Finds a run's latest checkpoint on any worker, and sends each new one to a second worker."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Thread
from typing import Any

import torch

from hpcc_dl.cluster.process_group import FOR_EVER, ProcessGroup, as_tensor
from hpcc_dl.communicator import Communicator
from hpcc_dl.errors import TrainingError, WorkerError
from hpcc_dl.progress import Listener
from hpcc_dl.training import checkpoints
from hpcc_dl.training.checkpoints.folder import CheckpointFolder


def latest(name: str, comm: Communicator, listener: Listener) -> checkpoints.Checkpoint | None:
    folder = CheckpointFolder.named(name)
    step, damaged = folder.newest()
    for path in damaged:
        listener.warn(f"The checkpoint {path} is damaged, and is passed over.")
    steps = comm.all_gather(step)
    if not max(steps):
        return None
    holder = steps.index(max(steps))
    content = comm.broadcast(folder.read(step) if comm.rank == holder else b"", holder)
    return checkpoints.from_bytes(content)


class Replicator:
    """A link of its own between the process that writes and the one that keeps the copies.

    It outlives the group that made it, as the receiver need not be among those that train.
    """

    def __init__(self, group: ProcessGroup, writer: int, timeout: float) -> None:
        """Every process calls this together."""
        others = [rank for rank in range(group.size) if rank != writer]
        nodes = [host.partition("/")[0] for host in group.hosts]  # without any container's name
        receiver = min(others, key=lambda rank: nodes[rank] == nodes[writer])
        self._is_receiver, self._receiver = group.rank == receiver, group.names[receiver]
        self._patience = timedelta(seconds=timeout)
        self._link: Any = None
        if group.rank in (writer, receiver):
            self._link = group.link("copies", int(self._is_receiver), 2, timeout)

    @contextmanager
    def running(self, folder: CheckpointFolder) -> Iterator[None]:
        receiving = Thread(target=self._keep, args=[folder], daemon=True)
        if self._is_receiver:
            receiving.start()
        yield
        if self._is_receiver:
            receiving.join()
        elif self._link:
            with suppress(RuntimeError):  # the model is trained, and needs no more copies
                self._send(0, b"", self._patience)
                self._receive(self._patience)

    def copy(self, step: int, content: bytes) -> None:
        try:
            self._send(step, content, self._patience)
            _, complaint = self._receive(self._patience)
        except RuntimeError:
            raise WorkerError(
                f"{self._receiver}, which keeps the checkpoints' copies, has stopped or cannot be "
                "reached."
            ) from None
        if complaint:
            raise TrainingError(complaint.decode())

    def _keep(self, folder: CheckpointFolder) -> None:
        with suppress(RuntimeError):  # the writer has gone, and tells why itself
            step = 1
            while step:
                step, content = self._receive(FOR_EVER)
                try:
                    if step:
                        folder.write(step, content)
                    self._send(step, b"", self._patience)
                except TrainingError as error:
                    self._send(step, str(error).encode(), self._patience)

    def _send(self, step: int, content: bytes, patience: timedelta) -> None:
        for part in (torch.tensor([step, len(content)]), as_tensor(content)):
            self._link.send([part], int(not self._is_receiver), 0).wait(patience)

    def _receive(self, patience: timedelta) -> tuple[int, bytes]:
        header = torch.empty(2, dtype=torch.int64)
        self._link.recv([header], int(not self._is_receiver), 0).wait(patience)
        content = torch.empty(int(header[1]), dtype=torch.uint8)
        self._link.recv([content], int(not self._is_receiver), 0).wait(self._patience)
        return int(header[0]), content.numpy().tobytes()
