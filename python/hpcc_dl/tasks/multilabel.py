"""Any number of labels a row: the elements of one set, or a flag for each label."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.records.columns import NUMERIC, Array, elements, kind_of, owners
from hpcc_dl.records.labels import Vocabulary
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_flags
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Ops, Part, RowLoss, Task, Tensor
from hpcc_dl.tasks.baselines import Baseline, LabelShares
from hpcc_dl.tasks.classification import (
    LEAST_PROBABILITY,
    Classification,
    sorted_labels,
    stated_classes,
)
from hpcc_dl.tasks.targets import MISSING, TargetField, is_flag

_SETS = (["set of number"], ["set of boolean"], ["set of string"])


@dataclass(frozen=True)
class Multilabel(Classification):
    name = "multilabel"
    predicts = "several labels a row"
    meaning = "Each class's probability. All that reach the threshold are chosen."
    activation = "sigmoid"
    endings = ("sigmoid", "linear")
    own_losses = ("binary_crossentropy",)

    threshold: float = 0.5
    are_flags: bool = False  # several fields, or one set such as [0, 1, 1]

    @staticmethod
    def accepts(kinds: list[str]) -> bool:
        return kinds in _SETS or (bool(kinds) and all(kind in NUMERIC for kind in kinds))

    @classmethod
    def fit(
        cls, fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
    ) -> Self:
        if not fields[0].kind.startswith("set"):
            if selection.classes:
                raise OptionError("classes: the labels are the target fields' own names.")
            return cls(fields, [field.name for field in fields], are_flags=True)
        column = fields[0].read_all(chunks)
        if width := flags_in_each(column):
            labels = stated_classes(selection) or [str(place + 1) for place in range(width)]
            return cls(fields, labels, are_flags=True)
        labels = stated_classes(selection) or sorted_labels(fields[0], elements(column)[0])
        if not labels:
            raise DataError(f'Field "{fields[0].name}": expected labels, but every set is empty.')
        return cls(fields, labels)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        if self.are_flags:
            return np.hstack([self._flags(field, chunk, problems) for field in self.fields])
        column, problems = self.fields[0].read(chunk), problems.of_field(self.fields[0].name)
        problems.flag(np.asarray(column.is_null()), lambda _: MISSING)
        content, lengths = elements(column)
        codes = Vocabulary(["", *self.labels]).positions(content)
        problems.of_elements(lengths).flag(
            codes < 0,
            lambda i: f"expected labels among {listing(self.labels)}, received {content[i]}.",
        )
        present = np.zeros((len(chunk), 1 + self.width), bool)
        present[owners(lengths), codes] = True
        return present[:, 1:]  # a blank element is no label

    def with_new_classes(self, chunks: list[Chunk], selection: Selection) -> tuple[Task, list[str]]:
        if self.are_flags:
            return self, []
        return self.grown(elements(self.fields[0].read_all(chunks))[0], selection)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    def _part(self, place: int) -> Part:
        own = slice(place, place + 1)
        return Part(replace(self, fields=self.fields[own], labels=self.labels[own]), own)

    def activate(self, ops: Ops, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits)

    def loss(self, ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
        each = ops.binary_crossentropy(ops.cast(targets, "float32"), logits, from_logits=True)
        return ops.mean(each, 1)

    def smoothed_loss(self, ops: Ops, share: float) -> RowLoss:
        yes, no = (ops.array(part, "float32") for part in (1 - share / 2, share / 2))
        return lambda _, logits, flags: self.loss(ops, logits, ops.where(flags, yes, no))

    def hits(self, ops: Ops, logits: Tensor, targets: Tensor, tilt: Tensor | None) -> Tensor:
        return ops.all(ops.equal(ops.sigmoid(logits) >= self.threshold, targets), 1)

    def decide(self, probabilities: Array) -> Array:
        return probabilities >= self.threshold

    def answer(self, outputs: Array) -> Answers:
        chosen = self.decide(outputs)
        least_sure = np.where(chosen, outputs, 1 - outputs).min(axis=1)
        return Answers(self._worded(chosen), outputs.max(axis=1), least_sure, outputs)

    def value_columns(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def one_hot(self, outputs: Array) -> Array:
        return self.decide(outputs)

    def why_not_with(self, other: Self) -> str | None:
        if self.labels == other.labels or not (self.are_flags or other.are_flags):
            return None
        labels = f"its labels are {listing(other.labels)}, and not {listing(self.labels)}."
        return super().why_not_with(other) or labels

    def blended_loss(self, outputs: Array, targets: Array) -> Array:
        likelihoods = np.where(targets, outputs, 1 - outputs)
        return -np.log(likelihoods.clip(min=LEAST_PROBABILITY)).mean(axis=1)

    def baseline(self) -> Baseline:
        return Baseline("no label", [LabelShares()])

    def badness(self, targets: Array, answers: Answers) -> Array:
        is_wrong = self.decide(answers.outputs) != targets
        return (np.abs(answers.outputs - targets) * is_wrong).max(axis=1)

    def mistakes(self, targets: Array, answers: Answers) -> tuple[list[str], list[str], Array]:
        return self._worded(targets), answers.prediction, self.badness(targets, answers)

    def exported(self, ops: Ops, given: Tensor, ending: str, inputs: list[Tensor]) -> list[Tensor]:
        return [given if ending == "sigmoid" else ops.sigmoid(given)]

    def legend(self) -> dict[str, Any]:
        return {"classes": self.labels, "threshold": self.threshold}

    def _flags(self, field: TargetField, chunk: Chunk, problems: Problems) -> Array:
        values = field.read_numbers(chunk, problems, self.width)
        problems = problems.of_field(field.name).of_elements(np.full(len(values), values.shape[1]))
        return as_flags(values.ravel(), problems).reshape(values.shape)

    def _worded(self, flags: Array) -> list[str]:
        labels = np.array(self.labels, object)
        return [",".join(labels[row]) for row in flags]


def flags_in_each(sets: pa.Array) -> int:
    """The length of sets that are a flag for each label, such as [0, 1, 1], or else 0."""
    content, lengths = elements(sets)
    if kind_of(content.type) not in NUMERIC or not is_flag(content):
        return 0
    width = int(np.median(lengths))
    # Sets of the labels 0 and 1 differ in length, and none is longer than two.
    return width if width > 2 or (lengths == 2).all() or content.type == pa.bool_() else 0
