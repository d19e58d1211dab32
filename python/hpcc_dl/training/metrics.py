"""Sums the training loss and hits. Batches are measured many at a time, which is far cheaper."""

import torch
from torch import Tensor

from hpcc_dl.data.loader import Batch
from hpcc_dl.inference.objective import Objective
from hpcc_dl.training.gradients import Learnt

_MOST_BATCHES, _MOST_VALUES = 256, 2**19


class Totals:
    def __init__(self, objective: Objective, device: torch.device, one_by_one: bool) -> None:
        """`one_by_one` is for a loss that may look across a batch's rows."""
        self._objective, self._most = objective, 1 if one_by_one else _MOST_BATCHES
        self._sums = torch.zeros(3, dtype=torch.float64, device=device)
        # Copies, since small tensors that outlive their step stop glibc reusing its large ones.
        self._waiting: list[Tensor] = []
        self._rows = self._room = 0

    def add(self, batch: Batch, learnt: Learnt) -> None:
        weights = [] if batch.weights is None else [batch.weights]
        parts, rows = [learnt.raw, self._objective.expected(batch), *weights], learnt.raw.shape[0]
        if self._rows + rows > self._room:
            self.sums()
        if rows > self._room:
            self._room = rows * max(1, min(self._most, _MOST_VALUES // learnt.raw.numel()))
            self._waiting = [part.new_empty((self._room, *part.shape[1:])) for part in parts]
        for waiting, part in zip(self._waiting, parts, strict=True):
            waiting[self._rows : self._rows + rows] = part
        self._rows += rows
        if learnt.penalty is not None:
            self._sums[0] += learnt.penalty * rows
        if self._most == 1:
            self.sums()

    @torch.no_grad()
    def sums(self) -> Tensor:
        """The loss, hits and weight so far, still on the device. The caller may zero them."""
        if self._rows:
            raw, expected, *given = (waiting[: self._rows] for waiting in self._waiting)
            self._rows = 0
            losses = self._objective.training_losses(raw, expected)
            weights = given[0] if given else torch.ones_like(losses)
            hits = self._objective.hits(raw, expected)
            counted = [losses * weights, weights if hits is None else weights * hits, weights]
            self._sums += torch.stack(counted).sum(1)
        return self._sums
