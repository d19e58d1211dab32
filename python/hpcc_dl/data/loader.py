"""Holds encoded rows as narrow as they came, and widens them a batch at a time."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from hpcc_dl import devices
from hpcc_dl.data import prefetch
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.preprocessing.pipeline import Examples
from hpcc_dl.records.columns import Array

_NARROW, _ROWS_AT_ONCE = 256, 1_024  # values in a row, and how many such rows suit the cache
_ROWS_A_PLAN = 2**20


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    targets: Tensor | None
    weights: Tensor | None


class Pending(NamedTuple):
    """A batch that has yet to be made.

    Only `tensors` differ between one loader's batches, so a replayed step can include `make`.
    """

    make: Callable[..., Batch]
    tensors: Sequence[Tensor]  # on the device, each with a row for each of the batch's

    @property
    def rows(self) -> int:
        return self.tensors[0].shape[0]

    def made(self) -> Batch:
        return self.make(*self.tensors)


Pick = tuple[Batch, Tensor]  # many rows as they are held, and those of them that make a batch


class Loader(Protocol):
    """Where the loop gets this worker's batches."""

    @property
    def ordinals(self) -> Array:
        """Those of its rows, among all the records. A row's position is its place here."""

    def __len__(self) -> int: ...

    def own_order(self, seed: int, epoch: int) -> Array | None:
        """The positions shuffled as it can afford to read them, or None if any order will do."""

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        """A batch for each array of positions, none of them empty. Epoch 0 is not for training."""


@dataclass(frozen=True)
class Wrapper:
    """The start of a loader that has another's rows and order, and its own `batches`."""

    loader: Loader

    @property
    def ordinals(self) -> Array:
        return self.loader.ordinals

    def __len__(self) -> int:
        return len(self.loader)

    def own_order(self, seed: int, epoch: int) -> Array | None:
        return self.loader.own_order(seed, epoch)


def in_order(loader: Loader, size: int) -> Iterator[Batch]:
    rows = len(loader)
    for first in range(0, rows, most := size * max(1, _ROWS_A_PLAN // size)):
        positions = np.arange(first, min(first + most, rows))
        plan = np.split(positions, range(size, len(positions), size))
        yield from map(Pending.made, loader.batches(plan))


@dataclass(frozen=True)
class Resident:
    """Some of the rows of a set of examples that is held whole, on the device if it fits."""

    held: Batch
    feeds: Mapping[str, Feed]
    device: torch.device
    rows: Array  # the positions of this loader's own rows
    ordinals: Array

    @classmethod
    def of(
        cls, examples: Examples, ordinals: Array, feeds: Mapping[str, Feed], device: torch.device
    ) -> "Resident":
        size = sum(values.nbytes for values in examples.inputs.values())
        home = device if devices.has_room(device, size) else torch.device("cpu")
        return cls(as_batch(examples, home), feeds, device, np.arange(len(examples)), ordinals)

    @property
    def home(self) -> torch.device:
        return next(iter(self.held.inputs.values())).device

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, wanted: Array) -> "Resident":
        return replace(self, rows=self.rows[wanted], ordinals=self.ordinals[wanted])

    def own_order(self, seed: int, epoch: int) -> None:
        return None

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Pending]:
        if not plan:
            return iter(())
        order = torch.from_numpy(self.rows[np.concatenate(plan)]).to(self.home)
        sizes = list(map(len, plan))
        if self.home.type != self.device.type:
            return deliver(((self.held, r) for r in order.split(sizes)), self.feeds, self.device)
        width = sum(math.prod(feed.network_shape) for feed in self.feeds.values())
        if order.is_cpu and width <= _NARROW:
            return self._many_at_once(order, sizes, max(1, _ROWS_AT_ONCE // sizes[0]))
        return (Pending(self._take, [rows]) for rows in order.split(sizes))

    def _many_at_once(self, order: Tensor, sizes: list[int], count: int) -> Iterator[Pending]:
        """On a CPU, the calls to make one batch of narrow rows would cost more than the rows."""
        groups = [sizes[start : start + count] for start in range(0, len(sizes), count)]
        make = partial(_assembled, self.feeds, _parts_of(self.held))
        for rows, group in zip(order.split(list(map(sum, groups))), groups, strict=True):
            split = (whole.split(group) for whole in _listed(self._take(rows), self.feeds))
            yield from (Pending(make, tensors) for tensors in zip(*split, strict=True))

    def _take(self, rows: Tensor) -> Batch:
        taken = (tensor.index_select(0, rows) for tensor in _listed(self.held, self.feeds))
        return _widened(self.feeds, _parts_of(self.held), *taken)


def as_batch(examples: Examples, home: torch.device) -> Batch:
    """Rows as they are held. On the CPU it shares the arrays' memory."""

    def placed(values: Array) -> Tensor:
        narrow = np.float32 if values.dtype == np.float64 else values.dtype
        return torch.from_numpy(np.require(values, narrow, "W")).to(home)

    return Batch(
        {name: placed(values) for name, values in examples.inputs.items()},
        None if examples.targets is None else placed(examples.targets),
        None if examples.weights is None else placed(examples.weights),
    )


def deliver(
    picks: Iterator[Pick], feeds: Mapping[str, Feed], device: torch.device
) -> Iterator[Pending]:
    """Takes each batch's rows from the host to the device. If they must travel, a thread does."""
    if (first := next(picks, None)) is None:
        return
    make = partial(_widened, feeds, _parts_of(first[0]))
    listed = ((_listed(held, feeds), rows) for held, rows in chain([first], picks))
    taken: Iterator[list[Tensor]]
    if device.type == "cpu":
        taken = ([tensor.index_select(0, rows) for tensor in tensors] for tensors, rows in listed)
    else:
        taken = prefetch.to_device(listed, device)
    for tensors in taken:
        yield Pending(make, tensors)


def _listed(held: Batch, feeds: Mapping[str, Feed]) -> list[Tensor]:
    return [*(held.inputs[name] for name in feeds), *(t for t in held[1:] if t is not None)]


def _parts_of(held: Batch) -> tuple[bool, bool]:
    return held.targets is not None, held.weights is not None


def _assembled(names: Collection[str], parts: tuple[bool, bool], *listed: Tensor) -> Batch:
    has_targets, has_weights = parts
    return Batch(
        dict(zip(names, listed, strict=False)),
        listed[len(names)] if has_targets else None,
        listed[-1] if has_weights else None,
    )


def _widened(feeds: Mapping[str, Feed], parts: tuple[bool, bool], *listed: Tensor) -> Batch:
    return _assembled(feeds, parts, *map(widen, listed, feeds.values()), *listed[len(feeds) :])


def widen(values: Tensor, feed: Feed) -> Tensor:
    """Turns a batch that nothing else holds into what the network takes."""
    if feed.is_embedded:
        return values.long()
    if feed.kind == "flags":
        flags = torch.zeros(len(values), feed.codes, device=values.device)
        flags.scatter_(1, values.long(), 1.0)[:, 0].zero_()  # the code 0 is padding
        return flags
    values = values.float()
    if feed.scale != 1:
        values.mul_(feed.scale)
    return values.add_(feed.shift) if feed.shift else values
