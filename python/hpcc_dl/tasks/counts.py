"""Counts and amounts, on a log link. The network gives the rate, which an exposure multiplies.

All is relative to the average training row, so that outputs of 0 predict the overall rate, and
then have a loss of 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Any, Self

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import NUMERIC, Array, notation_of
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Ops, Tensor
from hpcc_dl.tasks.baselines import Baseline
from hpcc_dl.tasks.deviance import Deviance, Gini, deviances
from hpcc_dl.tasks.metrics import Metric, Outcomes, Pairs
from hpcc_dl.tasks.outliers import Beyond, Outliers, wild_values
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.targets import TargetField

_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
_LEAST_EXPOSURE = 1e-30  # over the mean, which float32 must hold
_FURTHEST = 40.0  # of a log rate: float32 still holds the square of its gradient
_UNLIKE = 10  # how many times the others' rate, or a part of it, that wild rows have


@dataclass(frozen=True)
class Amounts(Regression):
    """Its mean is 0, and its deviation is the average target."""

    predicts = "a count or an amount"
    meaning = "The expected count or amount, for the row's exposure if there is one."
    why_endings = ", whose logarithm it learns"
    other_losses = ()
    monitors = ("deviance", "gini", *Regression.monitors)
    keeps_total = True

    power: float  # of the mean, that the variance grows with
    exposure: TargetField | None = None
    mean_exposure: float = 1.0
    null_loss: float = 1.0  # that of the overall rate
    event_share: float = 1.0
    factor: float = 1.0  # by which the network's rates add up to the actual total

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return len(kinds) == 1 and kinds[0] in NUMERIC

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        schema = chunks[0].columns.schema
        name = selection.exposure_field(schema.names)
        exposure = (
            TargetField(name, "number", [], notation_of(schema.field(name))) if name else None
        )
        return cls(fields, [0.0], [1.0], _POWERS[cls.name], exposure)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        amounts = self.fields[0].read_numbers(chunk, problems, 1)[:, 0]
        is_bad = amounts <= 0 if self.power == 2 else amounts < 0

        def why(row: int) -> str:
            if amounts[row]:
                least = "above 0" if self.power == 2 else "of at least 0"
                return f"expected a target {least} for {self.name}, received {amounts[row]:.10g}."
            return "expected a target above 0 for gamma, received 0. The loss tweedie takes zeros."

        problems.of_field(self.fields[0].name).flag(is_bad, why)
        return np.where(is_bad, np.nan, amounts)[:, None] / self.deviations

    def exposures(self, chunk: Chunk, problems: Problems) -> Array:
        if not self.exposure:
            return np.ones((len(chunk), 1))
        return self.exposure.read_exposures(chunk, problems)[:, None]

    def expected(self, chunk: Chunk, problems: Problems) -> Array:
        """Each row's target, its exposure, and its loss at the overall rate."""
        amounts = self.encode(chunk, problems)
        exposures = (self.exposures(chunk, problems) / self.mean_exposure).clip(min=_LEAST_EXPOSURE)
        return np.hstack([amounts, exposures, self._losses(amounts, exposures, 1.0)])

    def outliers(self, rows: Chunk, counts: Array) -> Iterator[Outliers]:
        """A vast target is in order beside a vast exposure, as a whole fleet's claims are."""
        both = self.expected(rows, Problems(rows.ordinals, keep=True))[:, :2]
        is_good = ~np.isnan(both.sum(axis=1))
        both, counts = both[is_good] * [self.deviations[0], self.mean_exposure], counts[is_good]
        pairs = (self.fields[0], "a target"), (self.exposure, "an exposure")
        for (field, what), values in zip(pairs, both.T, strict=True):
            if field and (wild := wild_values(values, 1, counts)).any():
                own, others = counts[wild] @ both[wild], counts[~wild] @ both[~wild]
                low, high = sorted(own * others[::-1])
                if not self.exposure or high > _UNLIKE * low:
                    expected = f"{what} like the others, which reach {values[~wild].max():.10g}"
                    yield Beyond.of(field, values, wild, expected).flag

    def scaled(self, targets: Array, counts: Array) -> Self:
        both, counts = targets[counts > 0, :2], counts[counts > 0]
        amount, exposure = np.average(both, 0, counts).tolist()
        if not np.ptp(rates := both[:, 0] / both[:, 1]) > 1e-9 * rates.max():
            raise DataError(
                f'Field "{self.fields[0].name}": expected a target that varies, but every training '
                f"row is {rates[0]:g}{' times its exposure' * bool(self.exposure)}."
            )
        null = np.average(self._losses(both[:, 0] / amount, both[:, 1] / exposure, 1.0), 0, counts)
        task = replace(self, deviations=[amount], mean_exposure=exposure, null_loss=float(null))
        return replace(task, event_share=float(np.average(both[:, 0] > 0, 0, counts)))

    def times(self, factor: float) -> Self:
        return replace(self, factor=self.factor * factor)

    def logits(self, ops: Ops, raw: Tensor, link: str | None) -> Tensor:
        return ops.clip(raw + float(np.log(self.factor)), -_FURTHEST, _FURTHEST)

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        return ops.exp(logits) / self.mean_exposure

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        """`_losses` again, as a step away from the overall rate. It takes no logarithm of a 0."""

        def box_cox(power: float) -> Tensor:
            return ops.expm1(logits[:, 0] * power) / power if power else logits[:, 0]

        step = targets[:, 1] * box_cox(2 - self.power) - targets[:, 0] * box_cox(1 - self.power)
        return targets[:, 2] + step * (2 / self.null_loss)

    def is_own_loss(self, name: str, link: str | None) -> bool:
        return name == self.name

    def for_custom_loss(
        self, ops: Ops, outputs: Tensor, targets: Tensor, one_hot: bool
    ) -> tuple[Tensor, Tensor]:
        amounts = ops.exp(self.logits(ops, outputs, None)) * targets[:, 1:2]
        return amounts * self.deviations[0], targets[:, :1] * self.deviations[0]

    def trial_targets(self, ops: Ops, raw: Tensor) -> Tensor:
        return ops.tile(ops.ones_like(raw), (1, 3))

    def observed(self, rows: Outcomes) -> Outcomes:
        amounts, exposures = rows.targets[:, :1], rows.targets[:, 1].astype(float)
        outputs = rows.outputs * exposures[:, None] * self.mean_exposure
        return rows._replace(outputs=outputs, targets=amounts, exposures=exposures)

    def pairs(self, rows: Outcomes, output: int | None = None) -> Pairs:
        """Rates, each of which counts for its exposure."""
        predicted, actual, weights = super().pairs(rows, output)
        exposures = 1.0 if rows.exposures is None else rows.exposures * self.mean_exposure
        return Pairs(predicted / exposures, actual / exposures, weights * exposures)

    def metrics(self) -> list[Metric]:
        return [Deviance(self.power, self.deviations[0]), Gini(), *super().metrics()]

    def metrics_like(self, other: Any) -> list[str]:
        """A deviance depends on its power, and a Gini index on its exposure."""
        is_alike = isinstance(other, Amounts) and not self.why_not_with(other)
        unlike = ["gini"] * (not is_alike) + ["deviance"] * (self.power != vars(other).get("power"))
        return [name for name in super().metrics_like(other) if name not in unlike]

    @property
    def scale(self) -> object:
        return self.deviations, self.exposure, self.mean_exposure

    def why_not_with(self, other: Self) -> str | None:
        ours, theirs = (task.exposure.name if task.exposure else "" for task in (self, other))
        is_same = ours.lower() == theirs.lower()
        return None if is_same else f'its exposure is "{theirs}", and not "{ours}".'

    def of_mean_weights(self, members: Sequence[Self]) -> Self:
        """A factor's logarithm is added to the last bias, and so is averaged as that is."""
        return replace(self, factor=geometric_mean(member.factor for member in members))

    def blended_loss(self, outputs: Array, targets: Array) -> Array:
        return self._losses(targets[:, 0], targets[:, 1], outputs[:, 0] * self.mean_exposure)

    def baseline(self) -> Baseline:
        def overall(rows: Outcomes) -> Outcomes:
            assert rows.exposures is not None
            losses = self._losses(rows.targets[:, 0], rows.exposures, 1.0)
            return rows._replace(outputs=rows.exposures[:, None], losses=losses)

        answer = "overall rate, times the row's exposure" if self.exposure else "mean"
        return Baseline(f"the training rows' {answer}", self.metrics(), overall)

    def badness(self, targets: Array, answers: Answers) -> Array:
        return deviances(targets, answers.outputs / self.deviations, self.power)[:, 0]

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        rates = ops.exp(self.logits(ops, given, None)) * (self.deviations[0] / self.mean_exposure)
        return [rates * ops.expand_dims(inputs[0], -1) if self.exposure else rates]

    def legend(self) -> dict[str, Any]:
        rate = self.factor * self.deviations[0] / self.mean_exposure
        return {"rate": rate, "exposure": self.exposure and self.exposure.name}

    def _losses(self, amounts: Array, exposures: Array, rates: Array | float) -> Array:
        """The deviance of the row's rate, times its exposure: a year is twelve months' evidence."""
        each = deviances(amounts, exposures * rates, self.power)
        return each * exposures ** (self.power - 1) / self.null_loss


class Poisson(Amounts):
    name = "poisson"


class Gamma(Amounts):
    name = "gamma"


class Tweedie(Amounts):
    name = "tweedie"

    def with_power(self, power: float) -> Self:
        return replace(self, power=power)
