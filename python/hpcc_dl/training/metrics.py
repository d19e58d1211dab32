"""Sums the training loss and hits on the device, so that the host need not wait for a step."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sums(NamedTuple):
    loss: float
    hits: float  # the weight of the rows that a classifier got right
    weight: float
    rows: int


class RunningMetrics:
    def __init__(self, batch_size: int, device: torch.device) -> None:
        # Each place in a batch has its own sums, which spares a step from adding up its rows.
        self._sums = torch.zeros(3, batch_size, dtype=torch.float64, device=device)
        self._is_weighted = False
        self.rows = 0  # since the last `take`; they are counted on the host

    def add(self, losses: Tensor, hits: Tensor | None, weights: Tensor | None) -> None:
        """The losses are already weighted."""
        if weights is not None:
            hits, self._is_weighted = None if hits is None else hits * weights, True
        for sums, values in zip(self._sums[:, : len(losses)], (losses, hits, weights), strict=True):
            if values is not None:
                sums.add_(values)

    def loss(self) -> float:
        return self._sums[0].sum().item()

    def take(self) -> Sums:
        """Reads the sums, and starts them again."""
        (loss, hits, weight), rows, self.rows = self._sums.sum(1).tolist(), self.rows, 0
        self._sums.zero_()
        return Sums(loss, hits, weight if self._is_weighted else rows, rows)
