"""What every job that trains does first: checks the request, and takes in and holds its rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import bad_rows, store
from hpcc_dl.data.augmentation import Augmentation
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Model
from hpcc_dl.networks import description, frameworks
from hpcc_dl.progress import Listener
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.tasks.losses import loss_name
from hpcc_dl.training import tensorflow_fit, warm_start
from hpcc_dl.training.statistics import Statistics, compute_statistics, validation_share
from hpcc_dl.training.trainer import Loaders, Worker


@dataclass
class Received:
    """This process's share of a set of records."""

    selection: Selection
    chunks: list[Chunk] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)

    def take(self, chunks: Iterable[Chunk], options: FitOptions) -> "Received":
        self.chunks = store.receive(Records(self.selection, chunks), options, self.skipped)
        return self


def checked(
    network_text: str, options: FitOptions, has_validation: bool, start_from: Model | None
) -> tuple[FitOptions, Model | None]:
    """Finds what is wrong with a request before its rows are read, and settles its backend."""
    loss_name(options.loss)
    Augmentation.parse(options.augment)
    if not description.read(network_text).is_empty and start_from:
        warm_start.check_same_network(network_text, start_from.member)
    if has_validation and (options.split or options.validation_share is not None):
        raise OptionError("split and validation share do not apply when validation rows are given.")
    earlier = start_from.member if start_from else None
    if is_tensorflow := tensorflow_fit.is_wanted(options, earlier):
        options = dataclasses.replace(options, backend=frameworks.TENSORFLOW)
    if start_from and (moved := tensorflow_fit.moved(earlier, is_tensorflow)):
        start_from = dataclasses.replace(start_from, members=[moved])
    return options, start_from


def received(data: Records, validation: Records | None, options: FitOptions) -> list[Received]:
    """The training rows, and then any that were given to validate on."""
    parts = [Received(data.selection).take(data.chunks, options)]
    if validation is not None:
        with _in_validation():
            parts.append(Received(validation.selection).take(validation.chunks, options))
    return parts


def surveyed(
    network_text: str,
    parts: list[Received],
    options: FitOptions,
    start_from: Model | None,
    comm: Communicator,
    listener: Listener,
) -> Statistics:
    skips = [warning for part in parts for warning in bad_rows.warnings(part.skipped, comm)]
    for warning in skips:
        listener.warn(warning)
    own, *given = parts
    splitting = dataclasses.replace(options, validation_share=0) if given else options
    blueprint, earlier = description.read(network_text), start_from.member if start_from else None
    found = compute_statistics(own.chunks, own.selection, splitting, blueprint, earlier, comm)
    for warning in found.warnings:
        listener.warn(warning)
    Augmentation.parse(options.augment).images_among(found.preprocessing.feeds)
    for part in given:
        found.preprocessing.task.check_target(part.selection)
    return dataclasses.replace(found, warnings=skips + found.warnings)


class DataStore:
    """A worker's rows, ready to train on. Every worker makes and calls it together."""

    def __init__(
        self, parts: list[Received], found: Statistics, options: FitOptions, worker: Worker
    ) -> None:
        self._worker, self._warnings = worker, list(found.warnings)
        (own, *given), fitted, device, comm = parts, found.preprocessing, worker.device, worker.comm
        share = found.share(own.chunks, own.selection)
        self._held = [store.hold(fitted, share, options, device, comm, own.skipped)]
        for part in given:
            with _in_validation():
                share = validation_share(part.chunks, part.selection, comm)
                self._held.append(store.hold(fitted, share, options, device, comm, part.skipped))
        self.rows = Loaders(self._held[0].training, self._held[-1].validation, self._held[0].choice)
        worker.listener.note(f"Holding the rows by {self.rows.holding}")
        self.warnings()

    def warnings(self) -> list[str]:
        """All so far. Rows that are read as they are needed show their faults only in training."""
        for warning in [one for held in self._held for one in held.warnings(self._worker.comm)]:
            self._worker.listener.warn(warning)
            self._warnings.append(warning)
        return self._warnings


@contextmanager
def _in_validation() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In the validation rows: {error}") from error
