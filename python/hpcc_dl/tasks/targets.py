"""What a model predicts: from the user's labels to training targets, and from outputs back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import listing
from hpcc_dl.records.columns import (
    Array,
    as_floats,
    as_labels,
    blank_out,
    elements,
    kind_of,
    owners,
    positions,
)
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_flags, as_kind, as_matrix
from hpcc_dl.records.source import Chunk

_MISSING = "expected a target, received a missing value."


class Answers(NamedTuple):
    """What a model says of each row, in the fields that scored rows have."""

    prediction: list[str]
    value: Array
    confidence: Array
    outputs: Array


@dataclass(frozen=True)
class TargetField:
    name: str
    kind: str
    unknown: list[str]

    def read(self, chunk: Chunk) -> pa.Array:
        problems = Problems(chunk.ordinals, name=self.name)
        column = blank_out(as_kind(self.kind, chunk.column(self.name), problems), self.unknown)
        problems.flag_infinite(column)
        return column


@dataclass(frozen=True)
class Classes:
    """One class a row. Of two classes, the second is the positive one."""

    fields: list[TargetField]
    labels: list[str]
    weights: list[float]  # the class weights, by which the likeliest class is chosen
    threshold: float = 0.5  # with two classes, the least probability that counts as positive

    @property
    def task(self) -> str:
        return "binary" if self.width == 2 else "multiclass"

    @property
    def width(self) -> int:
        return len(self.labels)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        column = self.fields[0].read(chunk)
        codes = positions(column, self._known)

        def why(row: int) -> str:
            label = as_labels(column[row : row + 1])[0].as_py()
            if not label:
                return _MISSING
            # Rows that are read at the wrong size put stray bytes where the label should be.
            is_byte = column.type in (pa.int8(), pa.uint8())
            hint = " Does the file's record size match the layout?" if is_byte else ""
            return f'expected one of the classes {listing(self.labels)}, received "{label}".{hint}'

        problems.of_field(self.fields[0].name).flag(codes < 0, why)
        return codes.astype(np.int64)

    def decide(self, probabilities: Array) -> Array:
        if self.width == 2:
            return (probabilities[:, 1] >= self.threshold).astype(np.int64)
        return np.asarray((probabilities * np.array(self.weights, np.float32)).argmax(axis=1))

    def answer(self, probabilities: Array) -> Answers:
        chosen = self.decide(probabilities)
        confidence = probabilities[np.arange(len(chosen)), chosen]
        value = probabilities[:, 1] if self.width == 2 else confidence
        return Answers(self._known.take(chosen).to_pylist(), value, confidence, probabilities)

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.labels, pa.string())


@dataclass(frozen=True)
class Labels:
    """Any number of labels a row: the elements of one set, or a flag for each label."""

    fields: list[TargetField]
    labels: list[str]
    threshold: float = 0.5
    are_flags: bool = False  # several fields, or one set such as [0, 1, 1]

    @property
    def task(self) -> str:
        return "multilabel"

    @property
    def width(self) -> int:
        return len(self.labels)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        if self.are_flags:
            return np.hstack([self._flags(field, chunk, problems) for field in self.fields])
        column, problems = self.fields[0].read(chunk), problems.of_field(self.fields[0].name)
        problems.flag(np.asarray(column.is_null()), lambda _: _MISSING)
        content, lengths = elements(column)
        codes = positions(content, pa.array(["", *self.labels]))
        problems.of_elements(lengths).flag(
            codes < 0,
            lambda i: f"expected labels among {listing(self.labels)}, received {content[i]}.",
        )
        present = np.zeros((len(chunk), 1 + self.width), bool)
        present[owners(lengths), codes] = True
        return present[:, 1:]  # a blank element is no label

    def _flags(self, field: TargetField, chunk: Chunk, problems: Problems) -> Array:
        values = read_values([field], self.width, chunk, problems)
        problems = problems.of_field(field.name).of_elements(np.full(len(values), values.shape[1]))
        return as_flags(values.ravel(), problems).reshape(values.shape)

    def decide(self, probabilities: Array) -> Array:
        return probabilities >= self.threshold

    def answer(self, probabilities: Array) -> Answers:
        chosen, labels = self.decide(probabilities), np.array(self.labels, object)
        surest = np.where(chosen, probabilities, 1 - probabilities).min(axis=1)
        prediction = [",".join(labels[row]) for row in chosen]
        return Answers(prediction, probabilities.max(axis=1), surest, probabilities)


@dataclass(frozen=True)
class Values:
    """Numbers, from several fields or from one set. The network learns them standardised."""

    fields: list[TargetField]
    means: list[float]
    deviations: list[float]

    @property
    def task(self) -> str:
        return "regression"

    @property
    def width(self) -> int:
        return len(self.means)

    def encode(self, chunk: Chunk, problems: Problems) -> Array:
        values = read_values(self.fields, self.width, chunk, problems)
        return np.asarray((values - np.array(self.means)) / np.array(self.deviations))

    def restore(self, standardised: Array) -> Array:
        return np.asarray(standardised * np.array(self.deviations) + np.array(self.means))

    def answer(self, standardised: Array) -> Answers:
        values = self.restore(standardised)
        prediction = [",".join(f"{value:.7g}" for value in row) for row in values.tolist()]
        return Answers(prediction, values[:, 0], np.zeros(len(values)), values)


@dataclass(frozen=True)
class Reconstruction:
    """The network's own inputs, end to end, but for those that it embeds."""

    fields: list[TargetField]  # always empty
    width: int

    @property
    def task(self) -> str:
        return "reconstruction"


Target = Classes | Labels | Values | Reconstruction


def works_on_logits(target: Target) -> bool:
    return isinstance(target, Classes | Labels)


def fits(shape: Sequence[int], target: Target) -> bool:
    """Whether rows of this shape can be a network's output."""
    if target.task == "reconstruction":
        return math.prod(shape) == target.width
    return list(shape) == [target.width] or (list(shape) == [1] and target.task == "binary")


def suitable_endings(target: Target) -> tuple[str, ...]:
    """The final activations that suit it, or none where all do."""
    return {"regression": ("linear",), "multilabel": ("sigmoid", "linear")}.get(target.task, ())


def target_from_json(task: str, stored: dict[str, Any]) -> Target:
    """The reverse of `dataclasses.asdict`."""
    others = {"multilabel": Labels, "regression": Values, "reconstruction": Reconstruction}
    fields = [TargetField(**field) for field in stored["fields"]]
    target: Target = others.get(task, Classes)(**{**stored, "fields": fields})
    return target


def read_values(fields: list[TargetField], width: int, chunk: Chunk, problems: Problems) -> Array:
    """Numeric targets as float64, none of them missing or infinite."""
    parts = []
    for field in fields:
        column, here = field.read(chunk), problems.of_field(field.name)
        if kind_of(column.type).startswith("set"):
            content, lengths = elements(column)
            part = as_matrix(as_floats(content), lengths, width, np.nan, f"{width} values", here)
        else:
            part = as_floats(column)[:, None]
        here.flag(np.isnan(here.finite(part).sum(axis=1)), lambda _: _MISSING)
        parts.append(part)
    return np.hstack(parts)
