"""Metrics as mergeable states, by scikit-learn's definitions. An undefined one is None."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array

Metrics = dict[str, Any]
State = list[Any]  # of arrays

# Of a confusion matrix. The first is all that 2,048 classes have.
_CELLS_COUNTED, _CELLS_LISTED = 2**22, 100_000


class Outcomes(NamedTuple):
    """What a network made of some rows."""

    outputs: Array
    targets: Array
    losses: Array
    weights: Array
    raw: Array | None = None  # for a network that has metrics of its own
    expected: Array | None = None  # for those too: the targets as the loss took them
    exposures: Array | None = None  # relative to training's mean, where the task has them

    def at(self, rows: Array) -> "Outcomes":
        """A copy of some of them."""
        return Outcomes._make(None if part is None else part[rows] for part in self)

    @classmethod
    def joined(cls, batches: Sequence["Outcomes"]) -> "Outcomes":
        fields = zip(*batches, strict=True)
        return cls._make(None if own[0] is None else np.concatenate(own) for own in fields)


class Pairs(NamedTuple):
    """One number that was predicted of each row, and what that turned out to be."""

    predicted: Array
    actual: Array  # 1 or 0, where a probability was predicted
    weights: Array


@dataclass
class Metric(ABC):
    """Its state must stop growing with the rows."""

    gives: ClassVar[tuple[str, ...]]  # the names in its result
    state: State = field(default_factory=list, init=False)

    @abstractmethod
    def add(self, rows: Outcomes) -> None: ...

    def among(self, count: int) -> "Metric":
        """Itself, with no rows yet, to be one of so many that share the memory of one."""
        return self

    def packed(self) -> State:
        """What another worker's `merge` takes."""
        return self.state

    def merge(self, other: State) -> None:
        self.state = self._combine(other) if self.state and other else self.state or other

    @abstractmethod
    def result(self) -> Metrics: ...

    def _combine(self, other: State) -> State:
        return [ours + theirs for ours, theirs in zip(self.state, other, strict=True)]


class MetricSet:
    """The loss and a task's metrics. However the rows are divided, the result is the same."""

    def __init__(self, metrics: list[Metric], wanted: Collection[str] | None = None) -> None:
        chosen = (each for each in metrics if wanted is None or set(wanted) & set(each.gives))
        self._metrics = [_Loss(), *chosen]

    @property
    def is_empty(self) -> bool:
        return not self._metrics[0].state

    def add(self, rows: Outcomes) -> None:
        for metric in self._metrics:
            metric.add(rows)

    def to_arrays(self) -> dict[str, Array]:
        states = [] if self.is_empty else [metric.packed() for metric in self._metrics]
        return {f"{m}.{n}": part for m, state in enumerate(states) for n, part in enumerate(state)}

    def merge(self, arrays: Mapping[str, Array]) -> None:
        """Takes in another's `to_arrays`, among which there may be other arrays."""
        for m, metric in enumerate(self._metrics):
            names = takewhile(arrays.__contains__, (f"{m}.{n}" for n in range(len(arrays))))
            if state := [arrays[name] for name in names]:
                metric.merge(state)

    def result(self) -> Metrics:
        """The figures and then the tables, or nothing if there are no rows."""
        found: Metrics = {}
        for own in (metric.result() for metric in self._metrics if not self.is_empty):
            if "classes" in found and "classes" in own:
                own["classes"] = list(map(dict.__or__, found["classes"], own["classes"]))
            if "metrics" in found and "metrics" in own:
                own["metrics"] = found["metrics"] + own["metrics"]
            found |= own
        return dict(sorted(found.items(), key=lambda item: isinstance(item[1], list)))


class _Loss(Metric):
    def add(self, rows: Outcomes) -> None:
        self.merge([len(rows.losses), rows.weights.sum(), _total(rows.losses, rows.weights)])

    def result(self) -> Metrics:
        rows, weight, loss = self.state
        if not weight:
            raise DataError("Expected some rows to measure, but every one has a weight of 0.")
        return {"rows": int(rows), "loss": float(loss / weight)}


@dataclass
class Errors(Metric):
    """The mean absolute error, the root mean squared error and R², each averaged over outputs."""

    gives = ("mae", "rmse", "r2")
    restore: Callable[[Array], Array]

    def add(self, rows: Outcomes) -> None:
        targets, weights = self.restore(rows.targets), rows.weights
        errors, weight = self.restore(rows.outputs) - targets, weights.sum()
        # Measured from one of the rows, a constant has a spread of exactly 0.
        mean = targets[0] + _total(targets - targets[0], weights) / (weight or 1)
        sums = [_total(part, weights) for part in (abs(errors), errors**2, (targets - mean) ** 2)]
        self.merge([len(weights), weight, *sums, mean])

    def _combine(self, other: State) -> State:
        """Chan's update, since sums of squares about 0 would lose a small spread to rounding."""
        *sums, spread, _ = super()._combine(other)
        step, share = other[-1] - self.state[-1], other[1] / (sums[1] or 1)
        return [*sums, spread + step**2 * self.state[1] * share, self.state[-1] + step * share]

    def result(self) -> Metrics:
        rows, weight, absolute, squares, spread, _ = self.state
        unexplained = np.where(spread > 0, squares / np.where(spread > 0, spread, 1), squares > 0)
        return {
            "mae": float((absolute / weight).mean()),
            "rmse": float(np.sqrt(squares / weight).mean()),
            "r2": float(1 - unexplained.mean()) if rows > 1 else None,
        }


@dataclass
class Decisions(Metric):
    """Accuracy, and each class's precision, recall and F1. Targets are class numbers or flags."""

    gives = ("accuracy", "precision", "recall", "f1")
    labels: list[str]
    decide: Callable[[Array], Array]
    averaged: Callable[[Array], Array]

    def add(self, rows: Outcomes) -> None:
        chosen, targets, weights = self.decide(rows.outputs), rows.targets, rows.weights
        sums: list[Array]
        if targets.ndim == 1:
            hits = chosen == targets
            count = partial(np.bincount, minlength=len(self.labels))
            sums = [count(targets, weights), count(chosen, weights), count(targets, weights * hits)]
            counts = [count(targets), count(chosen)]
        else:
            hits = (chosen == targets).all(axis=1)
            sums = [weights @ flags for flags in (targets, chosen, targets & chosen)]
            counts = [targets.sum(axis=0), chosen.sum(axis=0)]
        self.merge([weights.sum(), _total(hits, weights), *sums, *counts])

    def result(self) -> Metrics:
        weight, hits, actual, claimed, right, rows, predictions = self.state
        totals = {"precision": claimed, "recall": actual, "f1": (actual + claimed) / 2}
        each = {name: right / np.where(total, total, 1) for name, total in totals.items()}
        averaged = self.averaged(rows + predictions > 0)
        return {
            "accuracy": float(hits / weight),
            **{name: float(figures[averaged].mean()) for name, figures in each.items()},
            "classes": [
                {"label": label, "rows": int(rows[n]), **{k: float(v[n]) for k, v in each.items()}}
                for n, label in enumerate(self.labels)
            ],
            "confusion": [],  # unless a `Confusion` follows
        }


@dataclass
class Confusion(Metric):
    """Only the cells that have rows, since there may be thousands of classes.

    If they are too many to list, a last cell without labels has the rows of the rarest.
    """

    gives = ("confusion",)
    labels: list[str]
    decide: Callable[[Array], Array]

    def add(self, rows: Outcomes) -> None:
        cells = rows.targets.astype(np.int64) * len(self.labels) + self.decide(rows.outputs)
        self.merge([*np.unique_counts(cells), len(cells)])

    def _combine(self, other: State) -> State:
        (cells, counts, rows), (coming, more, more_rows) = self.state, other
        places = cells.searchsorted(coming)
        is_new = cells.take(places, mode="clip") != coming
        cells = np.insert(cells, places[is_new], coming[is_new])
        counts = np.insert(counts, places[is_new], 0)
        counts[places + is_new.cumsum() - is_new] += more
        most = _CELLS_COUNTED if len(cells) <= _CELLS_COUNTED else _CELLS_COUNTED // 2
        return [*_commonest(cells, counts, most), rows + more_rows]

    def result(self) -> Metrics:
        (cells, counts, total), labels, width = self.state, self.labels, len(self.labels)
        cells, counts = _commonest(cells, counts, _CELLS_LISTED)
        listed = [
            {"actual": labels[cell // width], "predicted": labels[cell % width], "rows": rows}
            for cell, rows in zip(cells.tolist(), counts.tolist(), strict=True)
        ]
        if rest := int(total - counts.sum()):
            listed.append({"actual": "", "predicted": "", "rows": rest})
        return {"confusion": listed}


def _commonest(cells: Array, counts: Array, most: int) -> tuple[Array, Array]:
    if len(cells) <= most:
        return cells, counts
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    return cells[kept], counts[kept]


def _total(values: Array, weights: Array) -> Array:
    """The weighted sum over the rows."""
    return np.einsum("i,i...->...", weights, values)
