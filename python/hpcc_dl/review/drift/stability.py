"""Judges whether rows differ from training's: by enough to matter, and by more than chance."""

import math
from typing import NamedTuple

import numpy as np

from hpcc_dl.records.columns import Array
from hpcc_dl.review.drift.histograms import (
    ABOVE,
    BAD,
    BELOW,
    BINS,
    MISSING,
    NEW,
    SPARED,
    Histogram,
    rows_in,
)

TESTS = 4  # that each histogram is put to
MOVED_ON = "It has moved on to later values, as is to be expected."
_LEAST_INDEX = 0.1  # the customary bound of a stable field
_LEAST_EFFECT = 0.2  # Cohen's h, as from 0 to 1%, 5 to 10% or 50 to 60%
_LEAST_SHARE = 1e-4  # stands for an empty bin
_BEYOND = 0.05  # of a date's values past its range, which shows that time has passed


class Verdict(NamedTuple):
    stability_index: float
    shares: dict[str, tuple[float, float]]  # now, and in training
    changes: list[str]  # each is a reason for an alarm
    has_moved_on: bool


def judge(histogram: Histogram, now: Array, chance: float) -> Verdict:
    """`chance` is the most that each test may have of a false alarm."""
    then = np.array(histogram.counts)
    if not histogram.fitted:
        return _against(histogram, then, now, chance)
    # Some or all of the rows may be those that it was trained on, whose predictions are surer.
    mixtures = np.linspace(then, histogram.fitted, 11)
    verdicts = [_against(histogram, mixed, now, chance) for mixed in mixtures]
    nearest = min(verdicts, key=lambda verdict: verdict.stability_index)
    changes = [one for one in nearest.changes if all(one in each.changes for each in verdicts)]
    return nearest._replace(changes=changes)


def _against(histogram: Histogram, then: Array, now: Array, chance: float) -> Verdict:
    old, new = max(1, rows_in(then)), max(1, rows_in(now))
    unseen, witnesses = histogram.unseen

    def rises(count: float, before: float, among: int = old) -> bool:
        return count * among > before * new and _share_differs(before, among, count, new, chance)

    def differ(bins: slice) -> bool:
        both = then[bins], now[bins]
        return stability_index(*both) >= _LEAST_INDEX and chance_of(*both) < chance

    has_other_shape = differ(slice(BINS, None))
    # Time takes rows out of the first bin, into the last and past the range. A date that grows
    # later in any other way, as the birth dates of younger customers do, has changed.
    has_moved_on = (
        histogram.moves_on
        and _position(now) > _position(then)
        and (_past(now) - _past(then) >= _BEYOND or not differ(slice(BINS + 1, -1)))
    )
    outside = [BAD, BELOW, ABOVE]
    counted = outside[:-1] if histogram.moves_on else outside
    # As many rows lie beyond the range as it spared, and one more at each end is to be expected.
    beyond = max(then[counted].sum(), min(old, 2 * (SPARED + 1)))
    # Training leaves out the rows that it cannot predict, and their fields say what is wrong.
    has_other_gaps = not histogram.fitted and _share_differs(
        then[MISSING], old, now[MISSING], new, chance
    )
    changes = {
        "the share of missing values": has_other_gaps,
        "the share of unseen values": rises(now[NEW], unseen * witnesses, witnesses),
        "the share out of range": rises(now[counted].sum(), beyond),
        f"the distribution of {histogram.aspect}": has_other_shape and not has_moved_on,
    }
    shares = {
        "missing": (now[MISSING] / new, then[MISSING] / old),
        "unseen": (now[NEW] / new, unseen),
        "out_of_range": (now[outside].sum() / new, then[outside].sum() / old),
    }
    return Verdict(
        stability_index(*(np.delete(counts, [BELOW, ABOVE]) for counts in (then, now))),
        shares,
        [change for change, has_changed in changes.items() if has_changed],
        has_moved_on and (has_other_shape or rises(now[ABOVE], beyond)),
    )


def stability_index(then: Array, now: Array) -> float:
    """The population stability index of two histograms."""
    if not (fewer := min(then.sum(), now.sum())):
        return 0.0
    least = max(_LEAST_SHARE, 0.5 / fewer)
    old, new = (np.maximum(counts / counts.sum(), least) for counts in (then, now))
    return float((new - old) @ np.log(new / old))


def chance_of(then: Array, now: Array) -> float:
    """Chernoff's bound on the chance that two samples of one population differ so, by a G-test."""
    table = np.array([then, now], float)[:, (then + now) > 0]
    if not table.sum(1).all():
        return 1.0
    expected, is_met = np.outer(table.sum(1), table.sum(0)) / table.sum(), table > 0
    g, freedom = 2 * table[is_met] @ np.log(table[is_met] / expected[is_met]), table.shape[1] - 1
    if not 0 < freedom < g:
        return 1.0
    return math.exp((freedom * math.log(g / freedom) + freedom - g) / 2)


def _share_differs(before: float, old: int, after: float, new: int, chance: float) -> bool:
    effect = 2 * (math.asin(math.sqrt(after / new)) - math.asin(math.sqrt(min(1, before / old))))
    tables = np.array([before, max(0, old - before)]), np.array([after, new - after])
    return abs(effect) >= _LEAST_EFFECT and chance_of(*tables) < chance


def _past(counts: Array) -> float:
    return float(counts[ABOVE] / max(1, counts[BINS:].sum()))


def _position(counts: Array) -> float:
    """The mean bin, where a value above the range is a bin further."""
    bins = counts[BINS:]
    return float(bins @ np.arange(len(bins)) / max(1, bins.sum())) + _past(counts)
