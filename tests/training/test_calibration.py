from itertools import pairwise

import numpy as np
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.jobs import fit as fit_job
from making import fit, mlp, own, records, score, weights
from processes import together


def rare_events(rows, seed):
    """One row in a thousand is positive, each with a probability that is known."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(4, rows))
    chances = 1 / (1 + np.exp(8.5 - 1.5 * causes[0] - causes[1]))
    return {**dict(zip("abcd", causes, strict=True)), "event": rng.random(rows) < chances}, chances


def payments(rows, seed):
    """One in 200 is fraud, by a skewed amount, two steps and a category."""
    rng = np.random.default_rng(seed)
    amount, hour = rng.lognormal(4, 1, rows), rng.integers(24, size=rows)
    age, shop = rng.uniform(18, 80, rows), rng.integers(12, size=rows)
    odds = 1.1 * np.log(amount) + 1.5 * (hour < 5) + 1.2 * (age < 30) * (amount > 100)
    chances = 1 / (1 + np.exp(11.2 - odds - np.linspace(-1, 1, 12)[shop * 5 % 12]))
    fields = {"amount": amount, "hour": hour, "age": age, "shop": [f"s{n}" for n in shop]}
    return fields | {"noise": rng.normal(size=rows), "event": rng.random(rows) < chances}, chances


def predicted_over_true(generator, rows, seed, network="", **options):
    """Of all the rows, and then of each band of risk."""
    training, _ = generator(rows, seed)
    unseen, chances = generator(200_000, seed + 1)
    model = fit(records(training, target="event"), network, **options)
    predicted = score(model, unseen).answers.value
    order = np.argsort(predicted)
    bands = [order[low:high] for low, high in pairwise([0, 180_000, 198_000, 199_800, 200_000])]
    return [predicted[band].mean() / chances[band].mean() for band in (order, *bands)]


@pytest.mark.long
@pytest.mark.parametrize("class_weights", ["", "balanced"])
@pytest.mark.parametrize(("generator", "rows"), [(rare_events, 400_000), (payments, 80_000)])
def test_probabilities_of_a_rare_class_match_the_true_ones(generator, rows, class_weights):
    # 400 positives fix their own rate only to about 5%, and the riskiest band's to 10 or 20%.
    draws = np.array(
        [
            predicted_over_true(generator, rows, seed, class_weights=class_weights)
            for seed in (21, 23, 25, 27, 29)
        ]
    )
    whole, *_, riskiest = draws.mean(0)

    print(draws.round(2), draws.mean(0).round(2))
    assert whole == pytest.approx(1, rel=0.15)
    assert ((draws > 2 / 3) & (draws < 3 / 2)).all()
    assert 0.8 < riskiest < 1.25


def test_a_rare_class_is_calibrated_alike_on_two_workers_and_on_resuming(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    rows, _ = payments(20_000, 0)
    options = {"epochs": 1, "batch_size": 256, "learning_rate": 0.005, "class_weights": "balanced"}
    network, options = mlp(16, dropout=0), options | {"validation_share": 0.3}

    def work(world, log):
        data, settings = own(records(rows, target="event"), world), FitOptions(**options, workers=2)
        return fit_job.fit(network, data, settings, log, world=world)

    (shared,) = filter(None, together(2, work))
    alone, resumed = (
        fit(records(rows, target="event"), network, **options, checkpoint="rare") for _ in range(2)
    )

    assert alone.provenance.logit_scale != 1
    assert score(alone, rows).answers.value.sum() == pytest.approx(rows["event"].sum(), rel=0.01)
    assert weights(shared) == pytest.approx(weights(alone), abs=0.01)
    assert (weights(resumed) == weights(alone)).all()


def test_a_rare_class_beside_another_target_has_as_many_positives_as_it_expects():
    rows, _ = payments(10_000, 0)
    options = {"epochs": 1, "batch_size": 256}

    model = fit(records(rows, target="event, age"), mlp(8), **options)

    expected = score(model, rows, target="event").answers.value.sum()
    assert expected == pytest.approx(rows["event"].sum(), rel=0.01)


def noisy_classes(rows, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(10, rows))
    label = (points[:3] + rng.gumbel(size=(3, rows))).argmax(0)
    return {f"x{n}": values for n, values in enumerate(points)} | {
        "y": np.array(list("abc"))[label]
    }


def test_a_network_that_is_too_sure_is_tempered_and_predicts_the_same():
    rows, new = noisy_classes(1_000, 0), noisy_classes(5_000, 1)
    options = {"epochs": 40, "batch_size": 64, "learning_rate": 0.02, "validation_share": 0.4}

    tempered, as_trained = (
        score(fit(records(rows, target="y"), mlp(64, dropout=0), **options, loss=loss), new).answers
        for loss in (None, "categorical_crossentropy")
    )

    accuracy = np.mean(tempered.prediction == new["y"])
    assert tempered.prediction == as_trained.prediction
    assert as_trained.confidence.mean() > accuracy + 0.15
    assert tempered.confidence.mean() == pytest.approx(accuracy, abs=0.07)


def test_a_network_whose_probabilities_are_true_is_left_as_it_is():
    options = {"epochs": 10, "batch_size": 128, "learning_rate": 0.03}

    default, as_trained = (
        fit(records(noisy_classes(4_000, 0), target="y"), mlp(), **options, loss=loss)
        for loss in (None, "categorical_crossentropy")
    )

    assert (weights(default) == weights(as_trained)).all()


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
