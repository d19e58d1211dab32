"""Ensembles and averaged weights, against arithmetic on their members and scikit-learn."""

from functools import cache

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import load_digits

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.inference.scorer import with_threshold
from hpcc_dl.jobs import results
from hpcc_dl.models import model as stored
from hpcc_dl.models.combining import average, ensemble
from making import evaluate, fit, mlp, records, score

X = np.linspace(-3, 3, 90)
COLUMNS = {
    "x": X,
    "word": np.where(X > 0, "up", "down"),
    "band": np.array(list("abc")).repeat(30),
    "tags": [["low"] if x < 0 else ["high", "top"][: 1 + (x > 2)] for x in X],
    "y": 100 + 10 * X,
}


def columns(start=0, stop=90):
    return {name: values[start:stop] for name, values in COLUMNS.items()}


@cache
def small(target, start=0, stop=90, hidden=4, seed=0):
    data = records(columns(start, stop), target=target, features="x")
    return fit(data, mlp(hidden), epochs=1, seed=seed, validation_share=0.0)


def outputs(model):
    return score(model, {"x": X}).answers.outputs


def digits(start, stop):
    pixels, labels = load_digits(return_X_y=True)
    return records({"pixels": list(pixels[start:stop]), "y": labels[start:stop]}, target="y")


def test_an_ensemble_of_five_beats_its_members_mean_accuracy():
    options = {"epochs": 6, "batch_size": 64, "learning_rate": 0.01}
    members = [fit(digits(0, 900), mlp(24), seed=seed, **options) for seed in range(5)]

    together = stored.from_bytes(stored.to_bytes(ensemble(members)))

    alone = [evaluate(member, digits(900, None))["accuracy"] for member in members]
    assert evaluate(together, digits(900, None))["accuracy"] > np.mean(alone) + 0.01 > 0.8


def test_a_class_gets_the_mean_of_the_members_that_know_it():
    early, late = small("band", 0, 60), small("band", 30, 90)
    (a, b), (b_too, c) = outputs(early).T, outputs(late).T
    means = np.column_stack([a, (b + b_too) / 2, c])
    expected = means / means.sum(axis=1, keepdims=True)

    together = ensemble([early, late])

    assert outputs(together) == pytest.approx(expected, abs=1e-6)
    overview = results.overview(together)
    assert (overview["task"], overview["classes"]) == ("multiclass", ["a", "b", "c"])
    found = evaluate(together, records(COLUMNS, chunk_rows=40, target="band"))
    assert found["loss"] == pytest.approx(metrics.log_loss(COLUMNS["band"], expected), abs=1e-5)
    assert found["accuracy"] == np.mean(expected.argmax(axis=1) == np.arange(90) // 30)
    with pytest.raises(OptionError, match="received multiclass"):
        with_threshold(together, 0.3)


def test_members_whose_classes_never_meet_are_refused_until_another_links_them():
    def knowing(*labels):
        return fit(records({"x": X, "y": list(labels) * 45}, target="y"), mlp(), epochs=1)

    apart = [knowing("ant", "bee"), knowing("cat", "dog")]

    with pytest.raises(ModelError, match="both one of ant, bee and one of cat, dog"):
        ensemble(apart)
    linked = ensemble([*apart, knowing("Bee", "Cat")])
    assert results.overview(linked)["classes"] == ["ant", "bee", "cat", "dog"]


def test_the_search_that_chose_one_member_is_not_the_ensembles():
    chosen = stored.with_provenance(small("y"), leaderboard=[{"trial": 1}])

    assert ensemble([chosen, small("y")]).provenance.leaderboard == []


def test_regressions_are_averaged_in_the_targets_own_units():
    members = [small("y", 0, 40), small("y", 30, 90), small("y")]
    expected = np.mean([outputs(member) for member in members], axis=0)

    together = ensemble([ensemble(members[:2]), members[2]])

    assert outputs(together) == pytest.approx(expected)
    mae = evaluate(together, records(COLUMNS, target="y"))["mae"]
    assert mae == pytest.approx(metrics.mean_absolute_error(COLUMNS["y"], expected))


def test_labels_are_averaged_by_name_and_the_threshold_is_saved():
    some, every = small("tags", 0, 70), small("tags")
    expected = outputs(every).copy()
    expected[:, :2] = (expected[:, :2] + outputs(some)) / 2

    together = stored.from_bytes(stored.to_bytes(with_threshold(ensemble([some, every]), 0.0)))

    assert outputs(together) == pytest.approx(expected)
    assert set(score(together, {"x": X}).answers.prediction) == {"high,low,top"}
    truth = [[label in tags for label in ("high", "low", "top")] for tags in COLUMNS["tags"]]
    assert evaluate(together, records(COLUMNS, target="tags"))["loss"] == pytest.approx(
        metrics.log_loss(np.ravel(truth), expected.ravel()), abs=1e-5
    )


def test_the_mean_of_weights_from_one_start_is_a_model_that_has_learnt_from_both():
    options = {"batch_size": 64, "learning_rate": 0.01}
    base = fit(digits(0, 300), mlp(24), epochs=1, **options)
    first, second = (
        fit(digits(start, start + 450), start_from=base, epochs=6, seed=start, **options)
        for start in (0, 450)
    )

    mean = stored.from_bytes(stored.to_bytes(average([first, second])))

    for name, weight in mean.member.weights.items():
        halfway = (first.member.weights[name] + second.member.weights[name]) / 2
        assert weight == pytest.approx(halfway)
    before, *alone, together = (
        evaluate(model, digits(900, None))["accuracy"] for model in (base, first, second, mean)
    )
    assert together > np.mean(alone) > before


def autoencoder():
    return fit(records({"x": X, "y": -X}, task="reconstruction"), mlp(2), epochs=1)


def worded():
    data = records({"x": COLUMNS["word"], "y": COLUMNS["y"]}, target="y")
    return fit(data, mlp(2), epochs=1)


@pytest.mark.parametrize(
    ("combine", "models", "message"),
    [
        (ensemble, lambda: [small("y")], "two models or more to combine, received 1"),
        (ensemble, lambda: [small("y"), small("band")], "one class a row, and not numbers"),
        (ensemble, lambda: [small("band"), small("word")], 'predicts "word", and not "band"'),
        (ensemble, lambda: [autoencoder(), small("y")], "Model 1 .* reconstructs its inputs"),
        (
            ensemble,
            lambda: [small("y"), small("y"), worded()],
            'Model 3 cannot join model 1: it reads the field "x" as a string, and not as a number',
        ),
        (average, lambda: [small("y"), small("y", hidden=5)], "its network is another"),
        (average, lambda: [small("y"), small("y", seed=1)], "from seed 1, and not from seed 0"),
        (average, lambda: [small("y"), small("y", 0, 40)], "other fields, classes or scaling"),
        (average, lambda: [small("word"), small("word", 20, 90)], "otherwise: x.*startFrom"),
        (average, lambda: [small("y"), ensemble([small("y")] * 2)], "Model 2 is an ensemble"),
    ],
)
def test_models_that_cannot_be_combined_are_told_why(combine, models, message):
    with pytest.raises(ModelError, match=message):
        combine(models())
