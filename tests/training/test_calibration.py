from itertools import pairwise

import numpy as np
import pytest

from making import fit, mlp, records, score


def rare_events(rows, seed):
    """One row in a thousand is positive, each with a probability that is known."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(4, rows))
    chances = 1 / (1 + np.exp(8.5 - 1.5 * causes[0] - causes[1]))
    return {**dict(zip("abcd", causes, strict=True)), "event": rng.random(rows) < chances}, chances


def predicted_over_true(seed, class_weights):
    """Of all the rows, and then of each band of risk."""
    training, _ = rare_events(400_000, seed)
    unseen, chances = rare_events(200_000, seed + 1)
    model = fit(records(training, target="event"), class_weights=class_weights)
    predicted = score(model, unseen).answers.value
    order = np.argsort(predicted)
    bands = [order[low:high] for low, high in pairwise([0, 180_000, 198_000, 199_800, 200_000])]
    return [predicted[band].mean() / chances[band].mean() for band in (order, *bands)]


@pytest.mark.long
@pytest.mark.parametrize("class_weights", ["", "balanced"])
def test_probabilities_of_a_rare_class_match_the_true_ones(class_weights):
    # 400 positives fix their own rate only to about 5%, and each band's far less well.
    draws = np.array([predicted_over_true(seed, class_weights) for seed in (11, 13, 15)])
    whole, *ratios = draws.mean(0)

    print(draws.round(2))
    assert whole == pytest.approx(1, rel=0.15)
    assert all(2 / 3 < ratio < 3 / 2 for ratio in ratios[:-1])
    # Under weights of 500 to 1 the riskiest rows all look positive, as docs/training.md warns.
    # Even without them, that band's 200 rows lie beyond nearly all that training has seen.
    assert (1 / 3 if class_weights else 1 / 2) < ratios[-1] < 3 / 2


@pytest.mark.parametrize(
    "options", [{}, {"validation_share": 0}, {"class_weights": "true: 3"}], ids=str
)
def test_label_smoothing_leaves_the_probabilities_near_the_true_ones(options):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=8_000)
    chances = 1 / (1 + np.exp(6 - 3 * causes))
    rows = {"cause": causes, "event": rng.random(len(causes)) < chances}
    recipe = {"epochs": 4, "batch_size": 128, "learning_rate": 0.03, "label_smoothing": 0.2}

    model = fit(records(rows, target="event"), mlp(16, dropout=0), **recipe, **options)

    predicted = score(model, rows).answers.value
    assert predicted.mean() == pytest.approx(chances.mean(), rel=0.15)
    assert predicted[chances > 0.5].mean() == pytest.approx(chances[chances > 0.5].mean(), abs=0.1)
