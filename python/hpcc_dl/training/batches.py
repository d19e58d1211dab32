"""Holds encoded rows as narrow as they came, and widens them a batch at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.records.columns import Array
from hpcc_dl.records.encoders.base import Feed
from hpcc_dl.records.preprocessing import Examples
from hpcc_dl.records.splits import lots
from hpcc_dl.training import devices


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    targets: Tensor | None
    weights: Tensor | None


class Source(Protocol):
    """Where the loop gets its batches."""

    def __len__(self) -> int: ...

    def shuffled(self, size: int, seed: int, epoch: int) -> Iterator[Batch]: ...

    def in_order(self, size: int) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Resident:
    """Some of the rows of a set of examples that is held whole, on the device if it fits."""

    held: Batch
    feeds: Mapping[str, Feed]
    device: torch.device
    rows: Array  # the positions of this source's own rows

    @classmethod
    def of(cls, examples: Examples, feeds: Mapping[str, Feed], device: torch.device) -> "Resident":
        size = sum(values.nbytes for values in examples.inputs.values())
        home = device if devices.has_room(device, size) else torch.device("cpu")

        def placed(values: Array) -> Tensor:
            narrow = np.float32 if values.dtype == np.float64 else values.dtype
            return torch.from_numpy(np.require(values, narrow, "W")).to(home)

        held = Batch(
            {name: placed(values) for name, values in examples.inputs.items()},
            None if examples.targets is None else placed(examples.targets),
            None if examples.weights is None else placed(examples.weights),
        )
        return cls(held, feeds, device, np.arange(len(examples)))

    @property
    def home(self) -> torch.device:
        return next(iter(self.held.inputs.values())).device

    def __len__(self) -> int:
        return len(self.rows)

    def shuffled(self, size: int, seed: int, epoch: int) -> Iterator[Batch]:
        return self._batches(self.rows[np.argsort(lots(self.rows, seed, epoch))], size)

    def in_order(self, size: int) -> Iterator[Batch]:
        return self._batches(self.rows, size)

    def _batches(self, order: Array, size: int) -> Iterator[Batch]:
        inputs, targets, weights = self.held
        for rows in torch.from_numpy(order).to(self.home).split(size):
            yield Batch(
                {
                    name: widen(self._take(inputs[name], rows), feed)
                    for name, feed in self.feeds.items()
                },
                None if targets is None else self._take(targets, rows),
                None if weights is None else self._take(weights, rows),
            )

    def _take(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.index_select(0, rows).to(self.device, non_blocking=True)


def widen(values: Tensor, feed: Feed) -> Tensor:
    """Turns a batch that nothing else holds into what the network takes."""
    if feed.is_embedded:
        return values.long()
    if feed.kind == "flags":
        flags = torch.zeros(len(values), feed.codes, device=values.device)
        return flags.scatter_(1, values.long(), (values > 0).float())
    values = values.float()
    if feed.scale != 1:
        values.mul_(feed.scale)
    return values.add_(feed.shift) if feed.shift else values
