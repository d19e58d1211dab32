"""The areas under the ROC and precision-recall curves, in memory that does not grow with the rows.

A score's *rank* is its place among all float32 values, counted from the highest. So two scores tie
only if their ranks do, and a cluster of scores, however tight, is a range of whole numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.metrics import Metric, Metrics, Outcomes, State

# For all the classes together, and then the least and the most for one.
_SCORES_KEPT, _ROWS_KEPT = 2**24, (2**10, 2**18)
_BINS, _BINS_OF_A_CLASS = 2**22, (2**8, 2**17)
_FULL_SETS = 4


class _Scores(NamedTuple):
    """The scores of some rows, exactly."""

    ranks: Array  # in order
    totals: Array  # the weight before each, and then the whole

    @classmethod
    def of(cls, ranks: Array, weights: Array | float) -> Self:
        if isinstance(weights, float):  # which spares an argsort, and that is several times slower
            return cls(np.sort(ranks), np.arange(len(ranks) + 1.0) * weights)
        order = np.argsort(ranks)
        return cls(ranks[order], np.append(0, weights[order].cumsum()))

    def before(self, edges: Array) -> Array:
        return self.totals[self.ranks.searchsorted(edges)]

    @staticmethod
    def edges_of(ranks: Array) -> list[Array]:
        return [ranks, ranks + 1]


class _Histogram(NamedTuple):
    """Bins of about equal weight, but lighter among the highest scores, which decide precision.

    An edge stays where it was put, so what arrives later is counted exactly against it. Only when
    a bin is split is its weight taken to be spread evenly. A common score has a bin to itself.
    """

    ranks: Array = np.zeros(0, np.int32)  # of the edges
    totals: Array = np.zeros(0)  # the weight before each

    def before(self, edges: Array) -> Array:
        return np.interp(edges, *self) if len(self.ranks) else np.zeros(len(edges))

    @staticmethod
    def edges_of(ranks: Array) -> list[Array]:
        return [ranks]


class Areas(Metric):
    """Each class's ROC AUC and average precision.

    It keeps the scores themselves while they are few, and is then exact. Whenever more come, it
    moves them into two histograms for each class: of its own rows, and of the others.
    """

    gives = ("roc_auc", "pr_auc")

    def __init__(self, classes: int, averaged: Callable[[Array], Array], among: int = 1) -> None:
        super().__init__()

        def share(whole: int, least: int, most: int) -> int:
            """One class's. However many sets there are, they have the room of a few."""
            return max(least, min(whole // classes // among, most, most * _FULL_SETS // among))

        self._averaged, self._bins = averaged, share(_BINS, *_BINS_OF_A_CLASS)
        room, self._rows = share(_SCORES_KEPT, *_ROWS_KEPT), 0
        self._ranks = np.empty((classes, room), np.int32)
        self._truth, self._weights = np.empty((classes, room), bool), np.empty(room)
        self._histograms = [[_Histogram(), _Histogram()] for _ in range(classes)]

    def among(self, count: int) -> "Areas":
        return Areas(len(self._ranks), self._averaged, count)

    def add(self, rows: Outcomes) -> None:
        targets, classes = rows.targets, np.arange(len(self._ranks))
        truth = targets == classes[:, None] if targets.ndim == 1 else targets.T
        # The bits of floats that are not negative are in the same order as the floats.
        self._keep(~np.abs(rows.outputs, dtype=np.float32).view(np.int32).T, truth, rows.weights)

    def packed(self) -> State:
        each = [histogram for pair in self._histograms for histogram in pair]
        if any(sizes := [len(histogram.ranks) for histogram in each]) and self._rows:
            self._make_room()  # it is past being exact, and histograms alone are less to send
            return self.packed()
        kept = [part[..., : self._rows] for part in (self._ranks, self._truth, self._weights)]
        return [*kept, np.cumsum(sizes), *map(np.concatenate, zip(*each, strict=True))]

    def merge(self, other: State) -> None:
        ranks, truth, weights, ends, *parts = other
        self._keep(ranks, truth, weights)
        theirs = map(_Histogram, *(np.split(part, ends[:-1]) for part in parts))
        for pair in self._histograms:
            pair[:] = _plus(pair, [next(theirs), next(theirs)], self._bins)

    def result(self) -> Metrics:
        classes = list(map(_areas, self._histograms, self._kept()))
        found: Metrics = {}
        for name in self.gives:
            figures = [classes[n][name] for n in self._averaged(np.ones(len(classes), bool))]
            known = [figure for figure in figures if figure is not None]
            found[name] = float(np.mean(known)) if known else None
        return found | {"classes": classes}

    def _keep(self, *parts: Array) -> None:
        stores: list[Array] = [self._ranks, self._truth, self._weights]
        while coming := len(parts[-1]):
            if self._rows == len(self._weights):
                self._make_room()
            count = min(coming, len(self._weights) - self._rows)
            for kept, part in zip(stores, parts, strict=True):
                kept[..., self._rows : self._rows + count] = part[..., :count]
            self._rows, parts = self._rows + count, tuple(part[..., count:] for part in parts)

    def _make_room(self) -> None:
        for pair, kept in zip(self._histograms, self._kept(), strict=True):
            pair[:] = _plus(pair, kept, self._bins)
        self._rows = 0

    def _kept(self) -> Iterator[list[_Scores]]:
        """For each class, the scores of its own rows and of the others."""
        weights = self._weights[: self._rows]
        common = float(weights[:1].sum()) if (weights == weights[:1]).all() else 0.0
        for n in range(len(self._ranks)):
            ranks, truth = self._ranks[n, : self._rows], self._truth[n, : self._rows]
            yield [_Scores.of(ranks[side], common or weights[side]) for side in (truth, ~truth)]


def _plus(
    ours: list[_Histogram], theirs: Sequence[_Scores | _Histogram], bins: int
) -> list[_Histogram]:
    """The two share their edges, or a light bin of one could span most of the other's rows."""
    if not any(other.totals.any() for other in theirs):
        return ours
    extremes = [end for other in theirs for end in (other.ranks[:1], other.ranks[-1:])]
    edges = _union(ours[0].ranks, *theirs[0].edges_of(np.concatenate(extremes)))
    totals = _before(edges, ours, theirs)
    is_heavy = np.diff(_levels(edges, totals, bins)) > 2
    inside = np.concatenate([_within(other.ranks, edges, is_heavy) for other in theirs])
    if len(inside):
        edges = _union(edges, *theirs[0].edges_of(inside))
        totals = _before(edges, ours, theirs)
    kept = _worth_keeping(_levels(edges, totals, bins))
    edges = edges[kept]
    return [_Histogram(edges, side[kept]) for side in totals]


def _within(ranks: Array, edges: Array, is_wanted: Array) -> Array:
    """The ranks that lie in some of the bins."""
    starts = ranks.searchsorted(edges)
    return ranks[starts[0] : starts[-1]][is_wanted.repeat(np.diff(starts))]


def _before(edges: Array, ours: list[_Histogram], theirs: Sequence[_Scores | _Histogram]) -> Array:
    """The weight before each edge: of a class's own rows, and of the others."""
    return np.array([a.before(edges) + b.before(edges) for a, b in zip(ours, theirs, strict=True)])


def _areas(histograms: list[_Histogram], kept: list[_Scores]) -> Metrics:
    ranks = np.concatenate([scores.ranks for scores in kept])
    edges = _union(histograms[0].ranks, *_Scores.edges_of(ranks))
    positives, negatives = _before(edges, histograms, kept)
    if not positives.any():
        return {"roc_auc": None, "pr_auc": None}
    # Rows that tie are all chosen at once. Those of a wider bin are chosen one after another.
    unchosen = (np.diff(edges) > 1) / 2
    right, chosen = (
        part[1:] - unchosen * np.diff(part) for part in (positives, positives + negatives)
    )
    precisions = right / np.maximum(chosen, np.finfo(float).tiny)
    area = np.trapezoid(positives, negatives) / positives[-1]
    return {
        "roc_auc": float(area / negatives[-1]) if negatives[-1] else None,
        "pr_auc": float(np.diff(positives) @ precisions / positives[-1]),
    }


def _levels(edges: Array, totals: Array, bins: int) -> Array:
    """How many bins are due before each edge. Width counts too, so that no bin bridges a gap."""
    shares = totals / np.maximum(totals[:, -1:], np.finfo(float).tiny)
    width = np.interp(edges, edges[[0, -1]], [0, 1])
    return ((shares + np.sqrt(np.sqrt(shares))).sum(axis=0) + width) * (bins / 5)


def _worth_keeping(levels: Array) -> Array:
    """The edge that is nearest each whole level, and both edges of a bin that is heavy enough."""
    starts, ends, wholes = levels[:-1], levels[1:], np.floor(levels[1:])
    has_whole, is_heavy = starts < wholes, ends - starts >= 0.5
    is_start_nearer = wholes - starts < ends - wholes
    is_kept = np.append(is_heavy | has_whole & is_start_nearer, True)
    is_kept[1:] |= is_heavy | has_whole & ~is_start_nearer
    is_kept[0] = True
    return is_kept


def _union(*parts: Array) -> Array:
    """`np.union1d` hashes, which is far slower on ranks."""
    every = np.sort(np.concatenate(parts))
    return np.concatenate([every[:1], every[1:][every[1:] != every[:-1]]])
