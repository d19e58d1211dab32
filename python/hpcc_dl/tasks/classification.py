"""What the binary, multiclass and multilabel tasks share: an output for each named class."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.options import items
from hpcc_dl.records import limits
from hpcc_dl.records.columns import Array, kind_of
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.selection import Selection
from hpcc_dl.tasks.areas import Areas
from hpcc_dl.tasks.base import Blend, Task
from hpcc_dl.tasks.metrics import Decisions, Metric
from hpcc_dl.tasks.spelling import classes_of, places_among
from hpcc_dl.tasks.targets import TargetField

LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Classification(Task):
    links = ("softmax", "sigmoid")
    monitors = ("accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc")
    mistake_words = ("Most confident mistakes", "Confidence", "sure", "percent")

    fields: list[TargetField]
    labels: list[str]

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return len(self.labels)

    @property
    def classes(self) -> list[str]:
        return self.labels

    @abstractmethod
    def decide(self, probabilities: Array) -> Array:
        """What it predicts for each row, in the form of its targets."""

    def averaged(self, is_met: Array) -> Array:
        """The classes that a metric is the mean of, given those that occur or are predicted."""
        return np.arange(self.width)

    def metrics(self) -> list[Metric]:
        decisions = Decisions(self.labels, self.decide, self.averaged)
        return [decisions, Areas(self.width, self.averaged)]

    def with_labels(self, labels: list[str]) -> "Classification":
        """`labels` start with its own."""
        return replace(self, labels=labels)

    def grown(self, column: pa.Array, selection: Selection) -> tuple[Task, list[str]]:
        """`with_new_classes`, for the labels in a column."""
        field, old = self.fields[0], self.labels
        present = sorted_labels(field, column)
        stated, known = spelt_as(old, stated_classes(selection)), set(old)
        present = spelt_as(old, present)
        new, met = [label for label in stated or present if label not in known], set(present)
        labels = old + new
        if len(labels) > (most := 2 if selection.task == "binary" else limits.CLASSES):
            raise DataError(
                f'Field "{field.name}": expected at most {most:,} classes with the starting '
                f"model's, received {len(labels):,}: {listing(labels)}."
            )
        warnings = []
        if new:
            warnings.append(f"The model gains classes, after its own {len(old):,}: {listing(new)}.")
        if stated != labels[: len(stated)] and known <= set(stated):
            warnings.append(f"classes: the starting model's keep their places: {listing(labels)}.")
        if absent := [label for label in old if label not in met]:
            warnings.append(
                f'Field "{field.name}": no row has these classes of the starting model, so it may '
                f"forget them: {listing(absent)}. Add some of their rows."
            )
        return self.with_labels(labels), warnings

    def joined(self, members: Sequence[Self]) -> Task:
        return self.with_labels(every_label(members))

    def blend(self, members: Sequence[Self]) -> Blend:
        places = [places_among(self.labels, member.labels) for member in members]
        # A member has no say on a class that it never saw. Or a new class, known to one member of
        # five, could never win.
        voters = np.bincount(np.concatenate(places)).astype(np.float32)

        def mean(outputs: Sequence[Array]) -> Array:
            sums = np.zeros((len(outputs[0]), self.width), np.float32)
            for own, part in zip(places, outputs, strict=True):
                sums[:, own] += part
            return sums / voters

        return mean


def every_label(tasks: Sequence[Classification]) -> list[str]:
    labels: list[str] = []
    for task in tasks:
        labels = list(dict.fromkeys(labels + spelt_as(labels, task.labels)))
    return labels


def spelt_as(known: list[str], labels: list[str]) -> list[str]:
    """The labels, with the known spelling for each that has one."""
    places = zip(labels, places_among(known, labels), strict=True)
    return [label if place < 0 else known[place] for label, place in places]


def sorted_labels(field: TargetField, column: pa.Array) -> list[str]:
    distinct = column.unique()
    if len(distinct) > limits.CLASSES:
        raise DataError(
            f'Field "{field.name}": expected at most {limits.CLASSES:,} classes, received '
            f"{len(distinct):,}. Is it the right target?"
        )
    if kind_of(column.type) == "string":
        return sorted(classes_of(column)[0])
    return [label for label in as_labels(distinct.sort()).unique().to_pylist() if label]


def stated_classes(selection: Selection) -> list[str]:
    labels = items(selection.classes)
    if len(as_labels(pa.array(labels, pa.string())).unique()) < len(labels) or "" in labels:
        raise OptionError(f'classes: expected each class once, received "{selection.classes}".')
    return labels
