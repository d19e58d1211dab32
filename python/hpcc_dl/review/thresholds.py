"""Finds the threshold that serves a goal best, among all that the rows can tell apart."""

from functools import partial
from typing import Any

import numpy as np

from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Records
from hpcc_dl.review.curve import Curve, Ranking
from hpcc_dl.review.settings import ThresholdOptions

_ROUNDING = 1e-12  # of sums of weights, by which figures that are equal may differ


def best_threshold(model: Model, options: ThresholdOptions, data: Records) -> Ranking:
    """One worker's rows, which may be none."""
    scorer = Scorer(model, options)
    scorer = scorer.of_one_target(scorer.task.deciding)
    if not (task := scorer.task).classes:
        raise OptionError(f"Expected a classifier to find a threshold for, received a {task.name}.")
    if task.positive is None and len(task.classes) > 1 and not options.label:
        raise OptionError(
            f"label: expected the class to find a threshold for, as the task is {task.name}. "
            f"It has: {listing(task.classes)}."
        )
    curve = Curve(task, options.label)
    evaluation = scorer.measure(data, wanted=(), also=[curve.add])
    return Ranking(curve, evaluation, partial(_best, curve, options))


def _best(curve: Curve, options: ThresholdOptions) -> dict[str, Any]:
    """Of thresholds that serve equally well, the highest."""
    lowest_chosen, highest_left, hits, alarms = curve.steps()
    positives, negatives = hits[-1], alarms[-1]
    if not (positives and negatives):
        raise DataError(
            "Expected both positive and negative rows to find a threshold, but all are "
            f"{'positive' if positives else 'negative'}."
        )
    misses, weight, chosen = positives - hits, positives + negatives, hits + alarms
    figures = {
        "precision": hits / np.where(chosen, chosen, 1),
        "recall": hits / positives,
        "f1": 2 * hits / (chosen + positives),
        "accuracy": 1 - (misses + alarms) / weight,
        "balanced_accuracy": 1 - (misses / positives + alarms / negatives) / 2,
        "chosen_share": chosen / weight,
    }
    if options.false_positive_cost and options.false_negative_cost:
        costs = options.false_positive_cost * alarms + options.false_negative_cost * misses
        figures["cost"] = costs / weight
    # No threshold leaves out a probability of 1.
    merit = np.where(highest_left < 1, _merit(figures, options), -np.inf)
    best = np.argmax(merit >= merit.max() - _ROUNDING * abs(merit.max()))
    return {
        "threshold": _between(highest_left[best], lowest_chosen[best]),
        **{name: float(values[best]) for name, values in figures.items()},
    }


def _merit(figures: dict[str, Array], options: ThresholdOptions) -> Array:
    for name, other in (("precision", "recall"), ("recall", "precision")):
        if (wanted := getattr(options, name)) is not None:
            if not (is_enough := figures[name] >= wanted - _ROUNDING).any():
                raise DataError(
                    f"{name}: expected at most {figures[name].max():.4g}, which is the most that "
                    f"any threshold gives on these rows, received {wanted:g}."
                )
            return np.where(is_enough, figures[other], -np.inf)
    return -figures["cost"] if "cost" in figures else figures[options.metric or "f1"]


def _between(left: float, chosen: float) -> float:
    """A short number that parts two probabilities, so that it can be copied without rounding."""
    middle = (max(left, 0) + min(chosen, 1)) / 2
    shorter = (float(f"{middle:.{digits}g}") for digits in range(1, 10))
    return next((x for x in shorter if left < np.float32(x) < chosen), float(min(chosen, 1)))
