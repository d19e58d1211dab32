"""Sums the training loss and hits. Batches are measured many at a time, which is far cheaper."""

import torch
from torch import Tensor

from hpcc_dl.training.batches import Batch
from hpcc_dl.training.gradients import Learnt
from hpcc_dl.training.objectives import Objective

_MOST_BATCHES, _MOST_VALUES = 256, 2**19


class Totals:
    def __init__(self, objective: Objective, device: torch.device, one_by_one: bool) -> None:
        """`one_by_one` is for a loss that may look across a batch's rows."""
        self._objective, self._most = objective, 1 if one_by_one else _MOST_BATCHES
        self._sums = torch.zeros(3, dtype=torch.float64, device=device)
        self._waiting: list[list[Tensor]] = []

    def add(self, batch: Batch, learnt: Learnt) -> None:
        weights = [] if batch.weights is None else [batch.weights]
        self._waiting.append([learnt.raw, self._objective.expected(batch), *weights])
        if learnt.penalty is not None:
            self._sums[0] += learnt.penalty * len(learnt.raw)
        count = len(self._waiting)
        if count >= self._most or count * learnt.raw.numel() >= _MOST_VALUES:
            self.sums()

    @torch.no_grad()
    def sums(self) -> Tensor:
        """The loss, hits and weight so far, still on the device. The caller may zero them."""
        if self._waiting:
            raw, expected, *given = map(torch.cat, zip(*self._waiting, strict=True))
            self._waiting.clear()
            losses = self._objective.training_losses(raw, expected)
            weights = given[0] if given else torch.ones_like(losses)
            hits = self._objective.hits(raw, expected)
            counted = [losses * weights, weights if hits is None else weights * hits, weights]
            self._sums += torch.stack(counted).sum(1)
        return self._sums
