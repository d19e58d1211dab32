"""The figures of an answer that ignores every field, which the report sets beside a model's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.metrics import Errors, Metric, Metrics, MetricSet, Outcomes


class Baseline(MetricSet):
    """`guess` puts the answer and its loss in the place of a model's, where `metrics` need that."""

    def __init__(
        self,
        answer: str,  # in words
        metrics: list[Metric],
        guess: Callable[[Outcomes], Outcomes] = lambda rows: rows,
    ) -> None:
        super().__init__(metrics)
        self.answer, self._guess = answer, guess

    def add(self, rows: Outcomes) -> None:
        super().add(self._guess(rows))


class OwnMean(Errors):
    """For a model that keeps no mean. The absolute error would take a second pass over the rows."""

    def result(self) -> Metrics:
        rows, weight, absolute, _, spread, mean = self.state
        errors = Errors(self.restore)
        errors.merge([rows, weight, absolute, spread, spread, mean])
        return errors.result() | {"loss": None, "mae": None}


@dataclass
class Shares(Metric):
    """Gives each class its share of the rows as its probability, and chooses the commonest."""

    classes: int
    averaged: Callable[[Array], Array]

    def add(self, rows: Outcomes) -> None:
        self.merge([np.bincount(rows.targets, rows.weights, self.classes)])

    def result(self) -> Metrics:
        shares = self.state[0] / self.state[0].sum()
        chosen = np.arange(len(shares)) == shares.argmax()
        return _of_shares(shares, chosen, self.averaged(shares > 0)) | {
            "loss": _entropy(shares),
            "accuracy": float(shares.max()),
        }


class LabelShares(Metric):
    """The same where a row has any number of labels. It chooses none."""

    def add(self, rows: Outcomes) -> None:
        weights, flags = rows.weights, rows.targets
        self.merge([weights.sum(), weights @ flags, weights @ ~flags.any(axis=1)])

    def result(self) -> Metrics:
        weight, present, bare = self.state
        shares = present / weight
        return _of_shares(shares, np.zeros(len(shares)), np.arange(len(shares))) | {
            "loss": _entropy(np.append(shares, 1 - shares)) / len(shares),
            "accuracy": float(bare / weight),
        }


def _of_shares(shares: Array, chosen: Array, averaged: Array) -> Metrics:
    shares, chosen = shares[averaged], chosen[averaged]
    met = shares[shares > 0]
    return {
        "precision": float((chosen * shares).mean()),
        "recall": float(chosen.mean()),
        "f1": float((chosen * 2 * shares / (1 + shares)).mean()),
        "roc_auc": 0.5 if (met < 1).any() else None,
        "pr_auc": float(met.mean()) if len(met) else None,
    }


def _entropy(shares: Array) -> float:
    return abs(float(shares[shares > 0] @ np.log(shares[shares > 0])))
