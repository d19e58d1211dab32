"""Measures outputs against the truth, by the definitions that scikit-learn uses."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.targets import Classes, Labels, Target, Values

Metrics = dict[str, Any]
_PER_CLASS = ("precision", "recall", "f1", "roc_auc", "pr_auc")


@dataclass(frozen=True)
class Outcomes:
    """What a network made of some rows."""

    outputs: Array
    expected: Array
    losses: Array
    weights: Array
    own: dict[str, float | None] = field(default_factory=dict)  # the network's own metrics


def measure(target: Target, outcomes: Outcomes, ranking: bool = True) -> Metrics:
    """A metric that the rows leave undefined is None. `ranking` adds those that need a sort."""
    loss = np.average(outcomes.losses, weights=outcomes.weights)
    found: Metrics = {"task": target.task, "rows": len(outcomes.losses), "loss": float(loss)}
    if outcomes.own:
        found["metrics"] = [{"name": name, "value": value} for name, value in outcomes.own.items()]
    if isinstance(target, Classes | Labels):
        return found | _classification(target, outcomes, ranking)
    outputs, expected = outcomes.outputs, outcomes.expected
    if isinstance(target, Values):
        outputs, expected = target.restore(outputs), target.restore(expected)
    return found | _regression(outputs, expected, outcomes.weights)


def _classification(target: Classes | Labels, outcomes: Outcomes, ranking: bool) -> Metrics:
    chosen, expected, weights = target.decide(outcomes.outputs), outcomes.expected, outcomes.weights
    if isinstance(target, Classes):
        hits = chosen == expected
        actual, claimed = (
            np.bincount(codes, weights, target.width) for codes in (expected, chosen)
        )
        right = np.bincount(expected, weights * hits, target.width)
        counts = np.bincount(expected, minlength=target.width)
    else:
        hits = (chosen == expected).all(axis=1)
        actual, claimed, right = weights @ expected, weights @ chosen, weights @ (expected & chosen)
        counts = expected.sum(axis=0)
    classes = []
    for index, label in enumerate(target.labels):
        areas: tuple[float | None, float | None] = (None, None)
        if ranking and actual[index]:
            truth = expected == index if isinstance(target, Classes) else expected[:, index]
            areas = _areas(truth, outcomes.outputs[:, index], weights)
        figures = (
            _ratio(right[index], claimed[index]),
            _ratio(right[index], actual[index]),
            _ratio(2 * right[index], actual[index] + claimed[index]),
            *areas,
        )
        classes.append(
            {
                "label": label,
                "rows": int(counts[index]),
                **dict(zip(_PER_CLASS, figures, strict=True)),
            }
        )
    if target.task == "binary":
        counted = classes[1:]
    elif target.task == "multiclass":
        counted = [classes[code] for code in np.union1d(expected, chosen)]
    else:
        counted = classes
    return {
        "accuracy": float(np.average(hits, weights=weights)),
        **{name: _mean([row[name] for row in counted]) for name in _PER_CLASS},
        "classes": classes,
        "confusion": _confusion(target, expected, chosen) if isinstance(target, Classes) else [],
    }


def _areas(truth: Array, scores: Array, weights: Array) -> tuple[float | None, float]:
    """The area under the ROC curve, and the average precision."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    positives = np.append(0, np.cumsum((weights * truth)[order])[ends])
    negatives = np.append(0, np.cumsum((weights * ~truth)[order])[ends])
    precisions = positives[1:] / np.maximum(positives + negatives, np.finfo(float).tiny)[1:]
    average_precision = float(np.diff(positives) @ precisions / positives[-1])
    if not negatives[-1]:
        return None, average_precision
    area = np.trapezoid(positives, negatives) / positives[-1] / negatives[-1]
    return float(area), average_precision


def _confusion(target: Classes, expected: Array, chosen: Array) -> list[Metrics]:
    cells, counts = np.unique(expected * target.width + chosen, return_counts=True)
    return [
        {
            "actual": target.labels[cell // target.width],
            "predicted": target.labels[cell % target.width],
            "rows": count,
        }
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)
    ]


def _regression(outputs: Array, expected: Array, weights: Array) -> Metrics:
    def by_output(values: Array) -> Array:
        return np.asarray(np.average(values, axis=0, weights=weights))

    errors = outputs - expected
    squares, variances = by_output(errors**2), by_output((expected - by_output(expected)) ** 2)
    unexplained = np.where(
        variances > 0, squares / np.where(variances > 0, variances, 1), squares > 0
    )
    return {
        "mae": float(by_output(np.abs(errors)).mean()),
        "rmse": float(np.sqrt(squares).mean()),
        "r2": float(1 - unexplained.mean()) if len(weights) > 1 else None,
    }


def _ratio(part: float, total: float) -> float:
    return float(part / total) if total else 0.0


def _mean(values: list[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
