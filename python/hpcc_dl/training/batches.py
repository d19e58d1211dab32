"""Holds encoded rows as narrow as they came, and widens them a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.records.columns import Array
from hpcc_dl.records.encoders.base import Feed
from hpcc_dl.records.preprocessing import Examples
from hpcc_dl.training import devices


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    targets: Tensor | None
    weights: Tensor | None


class Source(Protocol):
    """Where the loop gets this worker's batches."""

    @property
    def ordinals(self) -> Array:
        """Those of its rows, among all the records. A row's position is its place here."""

    def __len__(self) -> int: ...

    def own_order(self, seed: int, epoch: int) -> Array | None:
        """The positions shuffled as it can afford to read them, or None if any order will do."""

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Batch]:
        """A batch for each array of positions, none of them empty. Epoch 0 is not for training."""


def in_order(source: Source, size: int) -> Iterator[Batch]:
    rows = len(source)
    return source.batches([np.arange(n, min(n + size, rows)) for n in range(0, rows, size)])


@dataclass(frozen=True)
class Resident:
    """Some of the rows of a set of examples that is held whole, on the device if it fits."""

    held: Batch
    feeds: Mapping[str, Feed]
    device: torch.device
    rows: Array  # the positions of this source's own rows
    ordinals: Array

    @classmethod
    def of(
        cls, examples: Examples, ordinals: Array, feeds: Mapping[str, Feed], device: torch.device
    ) -> "Resident":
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
        return cls(held, feeds, device, np.arange(len(examples)), ordinals)

    @property
    def home(self) -> torch.device:
        return next(iter(self.held.inputs.values())).device

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, wanted: Array) -> "Resident":
        return replace(self, rows=self.rows[wanted], ordinals=self.ordinals[wanted])

    def own_order(self, seed: int, epoch: int) -> None:
        return None

    def batches(self, plan: Sequence[Array], epoch: int = 0) -> Iterator[Batch]:
        if not plan:
            return
        inputs, targets, weights = self.held
        order = torch.from_numpy(self.rows[np.concatenate(plan)]).to(self.home)
        for rows in order.split([len(positions) for positions in plan]):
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
