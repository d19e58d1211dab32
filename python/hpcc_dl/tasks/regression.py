"""Numbers, from several fields or from one set. The network learns them standardised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any, ClassVar, Self

import numpy as np

from hpcc_dl.config import DIFFERENCE_LOSSES, RATIO_LOSSES
from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import NUMERIC, Array, elements
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Blend, KerasLoss, Ops, Part, RowLoss, Task, Tensor
from hpcc_dl.tasks.baselines import Baseline
from hpcc_dl.tasks.conformal import Conformal, Ranges
from hpcc_dl.tasks.metrics import Outcomes
from hpcc_dl.tasks.outliers import Beyond, Outliers, wild_values
from hpcc_dl.tasks.targets import TargetField, Unit

_MOST_OUTPUTS_DRAWN = 4


@dataclass(frozen=True)
class Regression(Task):
    name = "regression"
    predicts = "numbers"
    meaning = "The targets, in their own units."
    endings = ("linear",)
    why_endings = ", whose values it learns standardised"
    other_losses: ClassVar[tuple[str, ...]] = DIFFERENCE_LOSSES + RATIO_LOSSES

    fields: list[TargetField]
    means: list[float]
    deviations: list[float]

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return len(self.means)

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return kinds == ["set of number"] or (bool(kinds) and set(kinds) <= {*NUMERIC, "date"})

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        width = len(fields)
        if fields[0].kind.startswith("set"):
            width = max(1, int(np.median(elements(fields[0].read_all(chunks))[1])))
        return cls(fields, [0.0] * width, [1.0] * width)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        values = [field.read_numbers(chunk, problems, self.width) for field in self.fields]
        return (np.hstack(values) - self.means) / self.deviations

    def outliers(self, rows: Chunk, counts: Array) -> Iterator[Outliers]:
        unheard = Problems(rows.ordinals, keep=True)  # the other faults are found in encoding
        for field in self.fields:
            for place, values in enumerate(field.read_numbers(rows, unheard, self.width).T):
                if (wild := wild_values(values, self.width, counts)).any():
                    low, high = np.nanmin(values[~wild]), np.nanmax(values[~wild])
                    expected = f"a target like the others, from {low:.10g} to {high:.10g}"
                    bounds = Beyond.of(field, values, wild, expected)
                    yield replace(bounds, place=place, width=self.width).flag

    def scaled(self, targets: Array, counts: Array) -> Self:
        values, counts = targets[counts > 0], counts[counts > 0]
        # Rounding leaves a constant with a tiny deviation, so it is the range that tells.
        varies = np.ptp(values, axis=0) > 0
        if not varies.any():
            raise DataError(
                f'Field "{self.fields[0].name}": expected a target that varies, but every training '
                f"row is {values[0, 0]:g}."
            )
        means = np.average(values, 0, counts)
        deviations = np.where(varies, np.average((values - means) ** 2, 0, counts) ** 0.5, 1)
        return replace(self, means=means.tolist(), deviations=deviations.tolist())

    def unscaled(self) -> Self:
        return replace(self, means=[0.0] * self.width, deviations=[1.0] * self.width)

    def _part(self, place: int) -> Part:
        own = slice(place, place + 1)
        return Part(Regression(self.fields[own], self.means[own], self.deviations[own]), own)

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.mean(ops.square(logits - targets), 1)

    def named_loss(self, ops: Ops, loss: KerasLoss, link: str | None) -> RowLoss:
        if loss.name not in RATIO_LOSSES:
            return super().named_loss(ops, loss, link)
        # Ratios mean nothing on standardised values.
        scale, shift = ops.array(self.deviations, "float32"), ops.array(self.means, "float32")
        return lambda raw, _, targets: loss.function(targets * scale + shift, raw * scale + shift)

    def for_custom_loss(
        self, ops: Ops, outputs: Tensor, targets: Tensor, one_hot: bool
    ) -> tuple[Tensor, Tensor]:
        # An array is copied from the host at each call, which rules out a CUDA graph.
        scale, shift = (
            values[0] if self.width == 1 else ops.array(values, "float32")
            for values in (self.deviations, self.means)
        )
        return outputs * scale + shift, ops.cast(targets, "float32") * scale + shift

    def answer(self, outputs: Array) -> Answers:
        values = self.restore(outputs)
        # A target far from 0, such as a time, needs more digits to show how it varies.
        digits = len(f"{max(np.abs(self.means) / self.deviations):.0f}") + 4
        form = f".{np.clip(digits, 7, 17)}g"
        prediction = [",".join(format(value, form) for value in row) for row in values.tolist()]
        return Answers(prediction, values[:, 0], np.zeros(len(values)), values)

    def restore(self, outputs: Array) -> Array:
        return outputs * np.array(self.deviations) + np.array(self.means)

    def conformal(self) -> Conformal:
        return Ranges(self.restore)

    @property
    def scale(self) -> object:
        return self.means, self.deviations

    def blend(self, members: Sequence[Self]) -> Blend:
        def mean(outputs: Sequence[Array]) -> Array:
            values = [own.restore(part) for own, part in zip(members, outputs, strict=True)]
            return (np.mean(values, axis=0) - self.means) / self.deviations

        return mean

    def baseline(self) -> Baseline:
        def mean(rows: Outcomes) -> Outcomes:
            zeros = np.zeros_like(rows.outputs)
            return rows._replace(outputs=zeros, losses=self.blended_loss(zeros, rows.targets))

        if self == self.unscaled():  # it was imported
            return super().baseline()
        return Baseline("the mean of the training rows", self.metrics(), mean)

    def badness(self, targets: Array, answers: Answers) -> Array:
        return (np.abs(answers.outputs - self.restore(targets)) / self.deviations).max(axis=1)

    def mistakes(self, targets: Array, answers: Answers) -> tuple[list[str], list[str], Array]:
        errors = answers.outputs - (values := self.restore(targets))
        worst = (np.abs(errors) / self.deviations).argmax(axis=1)
        actual, predicted = (
            ["; ".join(map(Unit.value, self.units(), row)) for row in rows.tolist()]
            for rows in (values, answers.outputs)
        )
        return actual, predicted, errors[np.arange(len(errors)), worst]

    def units(self) -> list[Unit]:
        pairs = zip(self.deviations, cycle(self.fields))
        return [Unit(deviation, field.kind == "date") for deviation, field in pairs]

    def residuals(self, charts: Any, targets: Array, answers: Answers) -> dict[str, list[str]]:
        names = [field.name for field in self.fields]
        if len(names) < self.width:
            names = [f"{names[0]}[{place + 1}]" for place in range(self.width)]
        outputs = zip(self.restore(targets).T, answers.outputs.T, self.units(), strict=True)
        return {
            name: [charts.agreement(*own), charts.residuals(*own)]
            for name, own in zip(names[:_MOST_OUTPUTS_DRAWN], outputs, strict=False)
        }

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        deviations, means = np.array([self.deviations, self.means], np.float32)
        return [ops.add(ops.multiply(given, deviations), means)]

    def legend(self) -> dict[str, Any]:
        return {"means": self.means, "deviations": self.deviations}
