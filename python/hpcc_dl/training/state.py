"""All that changes in training. A run can resume from a copy of it."""

from dataclasses import dataclass, field

from torch import Tensor

from hpcc_dl.progress import Epoch
from hpcc_dl.tasks.metrics import Metrics
from hpcc_dl.training.optimizers import OptimizerState


@dataclass
class EpochTotals:
    """The epoch so far. Its seconds are those of the slowest worker, and the rest are sums."""

    steps: int = 0
    rows: int = 0
    loss: float = 0.0
    hits: float = 0.0
    weight: float = 0.0
    seconds: float = 0.0
    waiting_seconds: float = 0.0  # for data
    exchange_seconds: float = 0.0  # for the other workers

    def as_epoch(
        self,
        number: int,
        measured: Metrics,
        monitor: str,
        rate: float,
        validating: float,
        has_hits: bool,
    ) -> Epoch:
        """`measured` is what validation found, in `validating` seconds."""
        return Epoch(
            epoch=number,
            loss=self.loss / max(1, self.rows),
            accuracy=self.hits / (self.weight or 1) if has_hits else None,
            validation_loss=measured.get("loss"),
            validation_accuracy=measured.get("accuracy"),
            monitored=measured.get(monitor),
            learning_rate=rate,
            seconds=self.seconds + validating,
            rows_per_second=self.rows / self.seconds,
            waiting_share=self.waiting_seconds / self.seconds,
            exchange_share=self.exchange_seconds / self.seconds,
            validation_seconds=validating,
        )


@dataclass
class State:
    weights: dict[str, Tensor]
    optimizer: OptimizerState = field(default_factory=OptimizerState)
    history: list[Epoch] = field(default_factory=list)
    totals: EpochTotals = field(default_factory=EpochTotals)
    steps: int = 0  # of the whole run
    plateau_factor: float = 1.0
    stale_epochs: int = 0  # since the monitored metric last improved
    best_epoch: int = 0
    for_gpu: bool = False  # whether the run was sized for one, wherever it may resume
    pools_targets: bool = False  # whether its split came from a table of every row, however many
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        """The one in progress, counted from 1."""
        return len(self.history) + 1

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history) + self.totals.seconds
