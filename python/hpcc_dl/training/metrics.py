"""Sums the training loss and hits. Batches are measured many at a time, which is far cheaper."""

from typing import NamedTuple

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.training.gradients import PassResult

_MOST_BATCHES, _MOST_VALUES = 256, 2**19


class Sums(NamedTuple):
    loss: float
    hits: float  # the weight of the rows that a classifier got right
    weight: float
    rows: int


class RunningMetrics:
    def __init__(self, objective: Objective, device: torch.device, one_by_one: bool) -> None:
        """`one_by_one` is for a loss that may look across a batch's rows."""
        self._objective, self._most = objective, 1 if one_by_one else _MOST_BATCHES
        self._sums = torch.zeros(3, dtype=torch.float64, device=device)
        # Copies, since small tensors that outlive their step stop glibc reusing its large ones.
        self._buffers: list[Tensor] = []
        self._buffered = self._capacity = 0
        self.rows = 0  # since the last `take`

    def add(self, batch: Batch, result: PassResult) -> None:
        weights = [] if batch.weights is None else [batch.weights]
        parts, rows = [result.raw, self._objective.expected(batch), *weights], result.raw.shape[0]
        if self._buffered + rows > self._capacity:
            self.sums()
        if rows > self._capacity:
            self._capacity = rows * max(1, min(self._most, _MOST_VALUES // result.raw.numel()))
            self._buffers = [part.new_empty((self._capacity, *part.shape[1:])) for part in parts]
        for buffer, part in zip(self._buffers, parts, strict=True):
            buffer[self._buffered : self._buffered + rows] = part
        self._buffered += rows
        self.rows += rows
        if result.penalty is not None:
            self._sums[0] += result.penalty * rows
        if self._most == 1:
            self.sums()

    @torch.no_grad()
    def sums(self) -> Tensor:
        """The loss, hits and weight so far, still on the device."""
        if self._buffered:
            raw, expected, *given = (buffer[: self._buffered] for buffer in self._buffers)
            self._buffered = 0
            losses = self._objective.training_losses(raw, expected)
            weights = given[0] if given else torch.ones_like(losses)
            hits = self._objective.hits(raw, expected)
            counted = [losses * weights, weights if hits is None else weights * hits, weights]
            self._sums += torch.stack(counted).sum(1)
        return self._sums

    def take(self) -> Sums:
        """Reads the sums, and starts them again."""
        (loss, hits, weight), rows, self.rows = self.sums().tolist(), self.rows, 0
        self._sums.zero_()
        return Sums(loss, hits, weight, rows)
