"""What the binary and multiclass tasks share: one class a row, from a softmax."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.config import CROSS_ENTROPIES
from hpcc_dl.errors import DataError, OptionError, listing, unknown
from hpcc_dl.options import POSITIVE, entries, quoted, unquote
from hpcc_dl.records.columns import SCALARS, Array, holds_integers
from hpcc_dl.records.labels import Vocabulary, as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Blend, KerasLoss, Ops, RowLoss, Task, Tensor
from hpcc_dl.tasks.baselines import Baseline, Shares
from hpcc_dl.tasks.classification import (
    LEAST_PROBABILITY,
    Classification,
    every_label,
    sorted_labels,
    spelt_as,
    stated_classes,
)
from hpcc_dl.tasks.conformal import ClassSets, Conformal
from hpcc_dl.tasks.metrics import Confusion, Metric
from hpcc_dl.tasks.targets import MISSING, TargetField

_RARE_SHARE = 0.05


@dataclass(frozen=True)
class SingleLabel(Classification):
    predicts = "one class a row"
    activation = "softmax"
    own_losses = CROSS_ENTROPIES

    weights: list[float]  # the class weights
    threshold: float = 0.5  # with two classes, the least probability that counts as positive

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return len(kinds) == 1 and kinds[0] in SCALARS

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        """Classes come from all the rows, so that a held-out row never has a label of its own."""
        name, column = fields[0].name, fields[0].read_all(chunks)
        labels = class_names(fields[0], column, selection, units)
        task = cls(fields, labels, [1.0] * len(labels))
        if not np.ptp(codes := task.encode_all(chunks)):
            raise DataError(
                f'Field "{name}": expected two classes or more, but every row from 1 to '
                f"{chunks[-1].ordinals[-1]:,} is {labels[codes[0]]}."
            )
        if selection.task == "binary" and len(labels) > 2:
            raise DataError(
                f'Field "{name}": expected two classes for a binary task, received '
                f"{len(labels):,}: {listing(labels)}."
            )
        return task

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        column = self.fields[0].read(chunk)
        codes = self._vocabulary.positions(column)

        def why(row: int) -> str:
            label = as_labels(column[row : row + 1])[0].as_py()
            if not label:
                return MISSING
            # Rows that are read at the wrong size put stray bytes where the label should be.
            is_byte = column.type in (pa.int8(), pa.uint8())
            hint = " Does the file's record size match the layout?" if is_byte else ""
            return f'expected one of the classes {listing(self.labels)}, received "{label}".{hint}'

        problems.of_field(self.fields[0].name).flag(codes < 0, why)
        return codes.astype(np.int64)

    def stating_classes(self, selection: Selection) -> Selection:
        return replace(selection, classes=", ".join(map(quoted, self.labels)))

    def strata(self, targets: Array) -> Array:
        return targets

    @abstractmethod
    def with_labels(self, labels: list[str]) -> "SingleLabel": ...

    def with_new_classes(self, chunks: list[Chunk], selection: Selection) -> tuple[Task, list[str]]:
        return self.grown(self.fields[0].read_all(chunks), selection)

    def with_class_weights(self, wanted: str, counts: Array) -> Self:
        if wanted.lower() == "balanced":
            balanced = np.where(counts, counts.sum() / (self.width * counts.clip(1)), 1.0)
            return replace(self, weights=balanced.tolist())
        weights = [1.0] * self.width
        for key, text in entries("class weights", wanted, ",", "yes: 10").items():
            (place,) = self._vocabulary.positions(pa.array([label := unquote(key)]))
            if place < 0:
                raise OptionError(unknown("class weights: the class", label, self.labels))
            weights[place] = POSITIVE.parse(f"the weight of {label}", text)
        return replace(self, weights=weights)

    def rare_shares(self, counts: Array) -> list[float]:
        are_rare = 1 - _RARE_SHARE < counts.max() / counts.sum() < 1
        return list((counts.clip(min=1) / counts.sum()).tolist()) if are_rare else []

    @property
    def class_weights(self) -> list[float] | None:
        return None if set(self.weights) == {1} else self.weights

    def logits(self, ops: Ops, raw: Tensor, link: str | None) -> Tensor:
        # Keras shares sigmoids out so that they sum to one, and so does a softmax of their logs.
        return ops.log_sigmoid(raw) if link == "sigmoid" else raw

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        return ops.softmax(logits, 1)

    def smoothed_loss(self, ops: Ops, share: float) -> RowLoss:
        # Negated here, once. This is half the kernels of PyTorch's own smoothed cross-entropy.
        each, places = share / self.width, ops.array(list(range(self.width)), "int64")
        own, other = (ops.array(-part, "float32") for part in (1 - share + each, each))

        def losses(raw: Tensor, logits: Tensor, classes: Tensor) -> Tensor:
            shares = ops.where(ops.equal(classes[:, None], places), own, other)
            return ops.sum(shares * ops.log_softmax(logits, 1), 1)

        return losses

    def named_loss(self, ops: Ops, loss: KerasLoss, link: str | None) -> RowLoss:
        # Keras's loss sees what the network itself would give, unless that has to be tilted.
        sees_raw = not self.class_weights and (loss.takes_logits or link == "sigmoid")

        def losses(raw: Tensor, logits: Tensor, classes: Tensor) -> Tensor:
            width = raw.shape[1]  # a single output stands for the second class
            if sees_raw:
                outputs = raw if loss.takes_logits else ops.sigmoid(raw)
            else:
                outputs = self.activate(ops, logits)[:, -width:]
            return loss.function(ops.one_hot(classes, self.width)[:, -width:], outputs)

        return losses

    def for_custom_loss(
        self, ops: Ops, outputs: Tensor, targets: Tensor, one_hot: bool
    ) -> tuple[Tensor, Tensor]:
        if outputs.shape[-1] == 1:
            return super().for_custom_loss(ops, outputs, targets, one_hot)
        return outputs, ops.one_hot(targets, self.width) if one_hot else targets

    def trial_targets(self, ops: Ops, raw: Tensor) -> Tensor:
        return ops.arange(len(raw), dtype="int64") % 2

    def answer(self, outputs: Array) -> Answers:
        rows, chosen = np.arange(len(outputs)), self.decide(outputs)
        value, confidence = outputs[rows, self.value_columns(outputs)], outputs[rows, chosen]
        return Answers(self._names.take(chosen).to_pylist(), value, confidence, outputs)

    def one_hot(self, outputs: Array) -> Array:
        return self.decide(outputs)[:, None] == np.arange(self.width)

    def metrics(self) -> list[Metric]:
        return [*super().metrics(), Confusion(self.labels, self.decide)]

    def conformal(self) -> Conformal:
        return ClassSets(self.labels)

    def why_not_with(self, other: Self) -> None:
        return None

    def joined(self, members: Sequence[Self]) -> Task:
        task = self.with_labels(every_label(members))
        own = [dict(zip(spelt_as(task.labels, m.labels), m.weights, strict=True)) for m in members]
        means = [float(np.mean([w[label] for w in own if label in w])) for label in task.labels]
        return replace(task, weights=means)

    def blend(self, members: Sequence[Self]) -> Blend:
        mean = super().blend(members)
        return lambda outputs: (means := mean(outputs)) / means.sum(axis=1, keepdims=True)

    def blended_loss(self, outputs: Array, targets: Array) -> Array:
        return -np.log(outputs[np.arange(len(targets)), targets].clip(min=LEAST_PROBABILITY))

    def baseline(self) -> Baseline:
        return Baseline("the commonest class", [Shares(self.width, self.averaged)])

    def badness(self, targets: Array, answers: Answers) -> Array:
        return answers.confidence * (self.decide(answers.outputs) != targets)

    def mistakes(self, targets: Array, answers: Answers) -> tuple[list[str], list[str], Array]:
        return [self.labels[code] for code in targets], answers.prediction, answers.confidence

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        if ending == "sigmoid":
            return [ops.divide(given, ops.sum(given, axis=1, keepdims=True))]
        return [given if ending == "softmax" else ops.softmax(given)]

    @cached_property
    def _names(self) -> pa.Array:
        return pa.array(self.labels, pa.string())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels)


def class_names(
    field: TargetField, column: pa.Array, selection: Selection, units: int | None
) -> list[str]:
    present = sorted_labels(field, column)
    if units and units > 1 and not selection.classes and holds_integers(column):
        numbered = [str(number) for number in range(units)]
        # Labels are positions in the network's output, unless they can only be names.
        if len(present) != units or set(present) == set(numbered):
            return numbered
    return stated_classes(selection) or present
