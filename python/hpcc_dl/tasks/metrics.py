"""Metrics as mergeable states, by scikit-learn's definitions. An undefined one is None."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array

Metrics = dict[str, Any]
State = list[Any]  # of arrays, and empty until there are rows


class Outcomes(NamedTuple):
    """What a network made of some rows."""

    outputs: Array
    targets: Array
    losses: Array
    weights: Array


@dataclass
class Metric(ABC):
    state: State = field(default_factory=list, init=False)

    def add(self, rows: Outcomes) -> None:
        self.merge(self._summarise(rows))

    def merge(self, other: State) -> None:
        self.state = self._combine(other) if self.state and other else self.state or other

    @abstractmethod
    def result(self) -> Metrics: ...

    @abstractmethod
    def _summarise(self, rows: Outcomes) -> State: ...

    def _combine(self, other: State) -> State:
        return [ours + theirs for ours, theirs in zip(self.state, other, strict=True)]


class MetricSet:
    """The loss and a task's metrics. However the rows are divided, the result is the same."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = [_Loss(), *metrics]

    def add(self, rows: Outcomes) -> None:
        for metric in self._metrics:
            metric.add(rows)

    def merge(self, other: Self) -> None:
        for ours, theirs in zip(self._metrics, other._metrics, strict=True):
            ours.merge(theirs.state)

    def result(self) -> Metrics:
        """The figures and then the tables, or nothing if there are no rows."""
        found: Metrics = {}
        for own in (metric.result() for metric in self._metrics if metric.state):
            if "classes" in found and "classes" in own:
                own["classes"] = list(map(dict.__or__, found["classes"], own["classes"]))
            found |= own
        return dict(sorted(found.items(), key=lambda item: isinstance(item[1], list)))

    def to_bytes(self) -> bytes:
        states = [metric.state for metric in self._metrics]
        arrays = {f"{m}.{n}": a for m, state in enumerate(states) for n, a in enumerate(state)}
        return serialization.of_arrays(arrays, list(map(len, states)))

    def load(self, message: bytes) -> Self:
        arrays, lengths = serialization.arrays_in(message)
        for m, metric in enumerate(self._metrics):
            metric.state = [arrays[f"{m}.{n}"] for n in range(lengths[m])]
        return self


class _Loss(Metric):
    def _summarise(self, rows: Outcomes) -> State:
        return [len(rows.losses), rows.weights.sum(), _total(rows.losses, rows.weights)]

    def result(self) -> Metrics:
        rows, weight, loss = self.state
        if not weight:
            raise DataError("Expected some rows to measure, but every one has a weight of 0.")
        return {"rows": int(rows), "loss": float(loss / weight)}


@dataclass
class Errors(Metric):
    """The mean absolute error, the root mean squared error and R², each averaged over outputs."""

    restore: Callable[[Array], Array]

    def _summarise(self, rows: Outcomes) -> State:
        targets, weights = self.restore(rows.targets), rows.weights
        errors, weight = self.restore(rows.outputs) - targets, weights.sum()
        # Measured from one of the rows, a constant has a spread of exactly 0.
        mean = targets[0] + _total(targets - targets[0], weights) / (weight or 1)
        sums = [_total(part, weights) for part in (abs(errors), errors**2, (targets - mean) ** 2)]
        return [len(weights), weight, *sums, mean]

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

    labels: list[str]
    decide: Callable[[Array], Array]
    averaged: Callable[[Array], Array]

    def _summarise(self, rows: Outcomes) -> State:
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
        return [weights.sum(), _total(hits, weights), *sums, *counts]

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
class Areas(Metric):
    """Each class's ROC AUC and average precision. To be exact, it keeps every row's outputs."""

    averaged: Callable[[Array], Array]

    def _summarise(self, rows: Outcomes) -> State:
        return [rows.outputs, rows.targets, rows.weights]

    def _combine(self, other: State) -> State:
        return self.state + other

    def result(self) -> Metrics:
        outputs, targets, weights = (np.concatenate(self.state[part::3]) for part in range(3))
        classes = [
            _areas(targets == n if targets.ndim == 1 else targets[:, n], scores, weights)
            for n, scores in enumerate(outputs.T)
        ]
        found: Metrics = {}
        for name in ("roc_auc", "pr_auc"):
            figures = [classes[n][name] for n in self.averaged(np.ones(len(classes), bool))]
            known = [figure for figure in figures if figure is not None]
            found[name] = float(np.mean(known)) if known else None
        return found | {"classes": classes}


@dataclass
class Confusion(Metric):
    """Only the cells that have rows, since there may be thousands of classes."""

    labels: list[str]
    decide: Callable[[Array], Array]

    def _summarise(self, rows: Outcomes) -> State:
        return list(np.unique_counts(rows.targets * len(self.labels) + self.decide(rows.outputs)))

    def _combine(self, other: State) -> State:
        cells, places = np.unique_inverse(np.append(self.state[0], other[0]))
        return [cells, np.bincount(places, np.append(self.state[1], other[1])).astype(np.int64)]

    def result(self) -> Metrics:
        labels, width = self.labels, len(self.labels)
        return {
            "confusion": [
                {"actual": labels[cell // width], "predicted": labels[cell % width], "rows": rows}
                for cell, rows in sorted(zip(*(part.tolist() for part in self.state), strict=True))
            ]
        }


def _areas(truth: Array, scores: Array, weights: Array) -> Metrics:
    if not weights[truth].any():
        return {"roc_auc": None, "pr_auc": None}
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    positives = np.append(0, np.cumsum((weights * truth)[order])[ends])
    negatives = np.append(0, np.cumsum((weights * ~truth)[order])[ends])
    precisions = positives[1:] / np.maximum(positives + negatives, np.finfo(float).tiny)[1:]
    area = np.trapezoid(positives, negatives) / positives[-1]
    return {
        "roc_auc": float(area / negatives[-1]) if negatives[-1] else None,
        "pr_auc": float(np.diff(positives) @ precisions / positives[-1]),
    }


def _total(values: Array, weights: Array) -> Array:
    """The weighted sum over the rows."""
    return np.einsum("i,i...->...", weights, values)
