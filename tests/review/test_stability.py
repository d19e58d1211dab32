"""False alarms and true ones, counted over simulated samples of known populations."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from hpcc_dl.review.drift import stability
from hpcc_dl.review.drift.histograms import Histogram
from hpcc_dl.review.drift.readings import UNSEEN, Reading

CHANCE = 0.01 / (stability.TESTS * 7)  # as for five fields; more make each test stricter
SIZES = (1, 3, 10, 30, 100, 1_000, 10_000, 100_000_000)


def of_numbers(draw, random, rows):
    """A histogram of so many rows, and the population as values with their shares."""
    population = draw(random, 20_000)
    histogram = Histogram.fit(Reading("x", "number", "values", random.choice(population, rows)))
    return histogram, population, np.full(len(population), 1 / len(population))


def of_categories(kinds, skew, random, rows):
    """A tenth are held out. A large vocabulary leaves out the values that were seen once."""
    shares = random.permutation(1 / np.arange(1, kinds + 1) ** skew)
    drawn, cut = random.choice(kinds, rows, p=(shares := shares / shares.sum())), rows * 9 // 10
    counts = np.bincount(drawn[:cut], minlength=kinds)
    is_known = counts > (np.count_nonzero(counts) > 64)
    codes = np.where(is_known, is_known.cumsum(), UNSEEN)
    histogram = Histogram.fit(Reading("x", "category", "values", own := codes[drawn], True))
    return histogram.with_unseen(own, own[:cut], own[cut:]), codes, shares


POPULATIONS = [
    partial(of_numbers, lambda r, n: r.normal(size=n)),
    partial(of_numbers, lambda r, n: np.where(r.random(n) < 0.9, 0, r.lognormal(0, 2, n))),
    partial(of_numbers, lambda r, n: 1.0 * (r.random(n) < 0.005)),
    partial(of_numbers, lambda r, n: np.where(r.random(n) < 0.03, np.nan, r.poisson(3, n))),
    *(partial(of_categories, *k) for k in [(5, 2), (50, 0), (400, 0), (300, 1), (5_000, 1)]),
]


@pytest.mark.parametrize("rounds", [3, pytest.param(60, marks=pytest.mark.long)])
def test_under_one_field_in_2000_raises_a_false_alarm_whatever_the_sizes(rounds):
    random, alarms = np.random.default_rng(0), []
    for population in POPULATIONS * rounds:
        for rows in (100, 400, 2_000, 10_000):
            histogram, values, shares = population(random, rows)
            for size in SIZES:
                # The largest is made of rows that each stand for a thousand, and so is noisier.
                drawn = np.repeat(values, random.multinomial(min(size, 10**5), shares))
                counts = histogram.count(drawn) * max(1, size // 10**5)
                alarms.append(bool(stability.judge(histogram, counts, CHANCE).changes))

    assert np.mean(alarms) < 1 / 2_000


@pytest.mark.parametrize(("rows", "shift"), [(100, 1.1), (1_000, 0.45)])
def test_a_real_shift_is_nearly_always_caught(rows, shift):
    random, caught = np.random.default_rng(0), []
    for _ in range(100):
        histogram = Histogram.fit(Reading("x", "number", "values", random.normal(size=rows)))
        counts = histogram.count(random.normal(shift, 1, rows))
        caught.append(bool(stability.judge(histogram, counts, CHANCE).changes))

    assert np.mean(caught) > 0.9


@pytest.mark.parametrize(
    ("draw", "shift", "has_drifted"),
    [
        *(("random", days, False) for days in (0.05, 0.1, 0.15, 0.2, 0.3, 0.6, 1, 9)),
        ("standard_normal", 0.7, True),  # as birth dates might, with few of them past the range
    ],
)
def test_a_later_date_raises_an_alarm_only_if_time_does_not_explain_it(draw, shift, has_drifted):
    draw = getattr(np.random.default_rng(0), draw)
    histogram = Histogram.fit(Reading("x", "date", "values", 1_000 * draw(5_000)))

    for rows in (1_000, 100_000):
        counts = histogram.count(1_000 * (draw(rows) + shift))
        assert bool(stability.judge(histogram, counts, CHANCE).changes) == has_drifted


@pytest.mark.parametrize(("stand_in", "share"), [(2_932_896, 0.3), (-25_567, 0.3), (85_000, 0.01)])
def test_dates_move_on_beside_one_such_as_9999_12_31(stand_in, share):
    random = np.random.default_rng(0)

    def days(shift):
        usual = random.integers(19_000, 19_730, 5_000) + shift
        return np.where(random.random(5_000) < share, stand_in, usual).astype(float)

    histogram = Histogram.fit(Reading("x", "date", "values", days(0)))

    for shift in (0, 30, 90, 180, 365, 2_000):
        assert not stability.judge(histogram, histogram.count(days(shift)), CHANCE).changes
    assert stability.judge(histogram, histogram.count(days(-365)), CHANCE).changes


def test_a_shift_too_small_to_matter_raises_no_alarm_however_sure_it_is():
    random = np.random.default_rng(0)
    histogram = Histogram.fit(Reading("x", "number", "values", random.normal(size=10_000)))
    counts = histogram.count(random.normal(0.15, 1, 100_000))

    assert stability.chance_of(np.array(histogram.counts)[5:], counts[5:]) < 1e-20
    assert not stability.judge(histogram, counts, CHANCE).changes


def test_the_chance_is_a_bound_on_that_of_the_g_test():
    table = np.array([[50, 30, 20], [25, 35, 60]])
    exact = stats.chi2_contingency(table, lambda_="log-likelihood").pvalue

    assert exact < stability.chance_of(*table) < 100 * exact
