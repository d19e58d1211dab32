"""The network for tables, and its pieces."""

from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.data.loader import widen
from hpcc_dl.errors import OptionError
from hpcc_dl.inference import predict
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.objective import objective_of
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.jobs import training_job
from hpcc_dl.models.combining import ensemble
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.networks import tabular
from hpcc_dl.networks.keras_network import KerasNetwork
from hpcc_dl.networks.tabular import Scale
from hpcc_dl.preprocessing.encoders.numbers import bin_edges
from making import Log, evaluate, fit, history, network, records, score
from processes import together

CPU = torch.device("cpu")
TABULAR = network({"type": "tabular"})
SMALL = network({"type": "tabular", "hidden": [32, 32], "members": 3, "dropout": 0})


def table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=rows), rng.choice(["red", "green", "blue"], rows)
    return {
        "size": np.where(rng.random(rows) < 0.05, np.nan, size),
        "day": rng.integers(20240101, 20240129, rows),
        "never": np.ones(rows),
        "colour": colour,
        "shop": [f"s{number}" for number in rng.integers(100, size=rows)],
        "y": np.where((size > 0) ^ (colour == "red"), "yes", "no"),
    }


@pytest.fixture(scope="module")
def trained():
    return fit(records(table(), target="y"), SMALL, epochs=12, batch_size=32, learning_rate=0.02)


def encoded(model, rows=7):
    (chunk,) = records(table(rows, seed=1)).chunks
    preprocessing = model.member.preprocessing
    examples = preprocessing.examples(chunk, None)
    inputs = {
        name: widen(torch.tensor(values), preprocessing.feeds[name])
        for name, values in examples.inputs.items()
    }
    return inputs, torch.tensor(examples.targets)


def test_a_common_value_uses_up_one_bin_at_most():
    values = np.concatenate([np.zeros(9_000), np.arange(1, 1_001)])

    edges = np.array(bin_edges(values))

    assert (edges[0], edges[-1]) == (0, 1_000)
    assert len(edges) > 50
    assert np.diff(edges).max() < 25


def test_values_that_recur_each_have_an_edge_and_few_rows_have_few():
    assert bin_edges(np.arange(200.0).repeat(40)) == list(range(200))
    assert len(bin_edges(np.arange(8_000.0))) == 65
    assert len(bin_edges(np.arange(320.0))) == 11


def test_each_bin_says_how_far_through_it_a_number_is():
    given = keras.Input((2,))
    embedded = tabular.Bins(0, 0, 100).of_numbers(given, "n", [[0, 1, 3, 4], [5]])
    ramps = keras.Model(given, embedded).get_layer("n_bins")

    assert ramps(torch.tensor([[2.5, 9]])).tolist() == [[[1, 0.5, -1], [0, 0, 0]]]


def test_it_learns_on_the_replayed_step_and_is_stored(trained):
    unseen, stored = table(seed=1), from_bytes(to_bytes(trained))

    assert evaluate(trained, records(unseen, target="y"))["accuracy"] > 0.9
    assert {"layers as direct torch calls", "replay of the step"} <= {
        *trained.provenance.optimisations
    }
    assert np.array_equal(*(score(one, unseen).answers.outputs for one in (trained, stored)))


def test_the_direct_forms_answer_as_keras_does_with_the_mean_of_the_members(trained):
    direct, (inputs, _) = predict.restore(trained.member, CPU), encoded(trained)
    plain = KerasNetwork(trained.member.network, CPU, logits=True, lowered=False)
    predict.assign(plain, direct.state())

    expected, each = plain.forward(inputs, False), direct.forward(inputs, True).view(7, 3, 2)

    torch.testing.assert_close(direct.forward(inputs, False), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(each.mean(1), expected, atol=1e-4, rtol=0)
    assert each.std(1).min() > 1e-3


def test_each_member_meets_the_loss_alone(trained):
    direct, (inputs, targets) = predict.restore(trained.member, CPU), encoded(trained)
    objective = objective_of(direct, trained.member.preprocessing, None, CPU)
    raw = direct.forward(inputs, True)

    own = [cross_entropy(one, targets, reduction="none") for one in raw.view(7, 3, 2).unbind(1)]

    torch.testing.assert_close(objective.training_losses(raw, targets), sum(own) / 3)


def test_a_category_that_says_nothing_keeps_a_small_embedding(trained):
    (table_of_shops,) = (w for name, w in trained.member.weights.items() if "embeddings" in name)

    assert np.abs(table_of_shops).mean() < 0.02


def test_a_category_of_many_values_is_learnt_from_few_rows():
    def shops(seed):
        rng = np.random.default_rng(seed)
        shop = rng.integers(100, size=500)
        columns = {"shop": shop, "noise": rng.normal(size=500), "y": shop % 2 == 0}
        return records(columns, target="y", roles="shop: category")

    assert evaluate(fit(shops(0)), shops(1))["accuracy"] > 0.95


def test_it_carries_on_with_new_categories_and_classes(trained):
    more = table(seed=2)
    more["colour"] = np.where(np.arange(600) % 4, more["colour"], "pink")
    more["y"] = np.where(np.arange(600) % 4, more["y"], "maybe")

    later = fit(records(more, target="y"), start_from=trained, epochs=10, batch_size=32)

    assert later.provenance.options["optimizer"] == "muon"
    assert evaluate(later, records(more, target="y"))["accuracy"] > 0.9


def test_it_mixes_with_text_names_images_and_sequences():
    rng, kind = np.random.default_rng(0), np.arange(300) % 5
    columns = {
        "size": rng.normal(size=300) / 10 + (kind == 0),
        "note": np.where(kind == 1, "the server is down", "all is well here"),
        "who": [f"{'mac' if own == 2 else 'de'}{row}x" for row, own in enumerate(kind)],
        "icon": [bytes([200 * (own == 3)] * 16) for own in kind.tolist()],
        "visits": [
            [1.0, 2.0, 9.0 * (own == 4)][: 3 - row % 2 * (own < 4)] for row, own in enumerate(kind)
        ],
        "y": kind.astype(str),
    }
    chosen = {"target": "y", "roles": "note: text; who: name; icon: pixels[4, 4, 1]"}

    model = fit(records(columns, **chosen), TABULAR, epochs=10)

    assert evaluate(model, records(columns, **chosen))["accuracy"] == 1


def test_its_pieces_join_a_graph():
    described = network(
        {"type": "input", "fields": "colour"},
        {"type": "label", "name": "colour"},
        {"type": "input", "fields": "size"},
        {"type": "bins", "most": 5, "width": 3},
        {"type": "Concatenate", "others": ["colour"]},
        {"type": "members", "members": 2, "units": 6},
        {"type": "Dense", "units": 4},
        {"type": "head"},
    )

    shapes = [layer.shape for layer in fit_job.preview(described, records(table(), target="y"))]

    assert [shape for shape in shapes if len(shape) > 1] == [[2, 5], [2, 3], [2, 6], [2, 4]]
    assert shapes[-2:] == [[4], [2]]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{"type": "Dense", "units": 2}, {"type": "bins"}], r"Layer 2 \(bins\): expected it first"),
        ([{"type": "bins", "most": 999}], "most: expected a whole number from 1 to 256"),
        ([{"type": "tabular", "members": 0}], "members: expected a whole number of at least 1"),
        ([{"type": "members", "members": n, "units": 4} for n in (2, 3)], "those of 3 members"),
    ],
)
def test_a_misplaced_or_missized_piece_is_refused(layers, message):
    with pytest.raises(OptionError, match=message):
        fit_job.preview(network(*layers), records(table(), target="y"))


def recipe(rows=50_000, for_gpu=False, **options):
    return tabular.with_recipe(FitOptions(**options), Scale(rows, for_gpu), True).settled(
        rows, True
    )


def test_millions_of_rows_take_few_epochs_and_a_gpu_takes_more_of_everything():
    on_cpu, on_gpu = (tabular.network(Scale(50_000, for_gpu))[1] for for_gpu in (False, True))

    assert recipe(5_000_000).epochs <= 3 < recipe().epochs
    assert recipe(for_gpu=True).batch_size > recipe().batch_size
    assert on_gpu["members"] > on_cpu["members"]
    assert on_gpu["units"] > on_cpu["units"]


def test_the_recipe_gives_way_to_what_the_user_says():
    own, plain = recipe(epochs=7, warmup=0, weight_average=0), recipe(optimizer="adam")

    assert (own.optimizer, own.epochs, own.patience) == ("muon", 7, None)
    assert (own.warmup, own.weight_average) == (0, 0)
    assert (plain.optimizer, plain.learning_rate, plain.weight_decay) == ("adam", 0.001, 0)
    assert recipe(strategy="server").weight_average == 0
    assert recipe(backend="tensorflow").optimizer == recipe(amsgrad=False).optimizer == "adam"
    assert recipe(amsgrad=True).optimizer == "adam"


@pytest.mark.parametrize(
    "own", [{"learning_rate": 1e-3}, {"batch_size": 400}, {"optimizer": "sgd"}]
)
def test_at_the_user_s_own_pace_it_has_as_many_epochs_as_any_network(own):
    assert recipe(400).epochs < 50
    assert recipe(400, **own).epochs == 200


def test_two_workers_reach_the_answers_of_one():
    columns, options = table(200), FitOptions(patience=1, workers=2)

    def work(world, log):
        own = records(columns, chunk_rows=100, target="y")
        share = replace(own, chunks=[list(own.chunks)[world.rank]])
        return fit_job.fit(SMALL, share, options, log, world=world)

    (two,) = filter(None, together(2, work))
    one = fit(records(columns, target="y"), SMALL, patience=1)

    assert len(two.provenance.workers) == 2
    assert score(two, columns).answers.outputs == pytest.approx(
        score(one, columns).answers.outputs, abs=1e-3
    )


def test_a_run_keeps_its_sizes_when_it_resumes_on_another_device(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    described = network({"type": "tabular", "hidden": [4]})
    with monkeypatch.context() as patch:
        patch.setattr(training_job, "devices", SimpleNamespace(gpu_count=lambda: 1))
        fit(records(table(), target="y"), described, epochs=1, checkpoint="run")

    resumed = fit(records(table(), target="y"), described, epochs=2, checkpoint="run")

    assert [16, 4] in [layer["shape"] for layer in resumed.provenance.layers]
    assert len(resumed.provenance.history) == 2


def test_it_explains_and_ensembles(trained):
    unseen = table(50, seed=1)
    (chunk,) = records(unseen).chunks
    explainer = Explainer(Scorer(trained, EvaluateOptions()))
    other = fit(records(table(), target="y"), SMALL, epochs=1, seed=1)

    effects = np.abs(explainer.explain(chunk).effects).mean(0)
    answers = [score(one, unseen).answers.value for one in (trained, other)]

    assert {explainer.fields[place] for place in effects.argsort()[-2:]} == {"size", "colour"}
    assert score(ensemble([trained, other]), unseen).answers.value == pytest.approx(
        np.mean(answers, 0), abs=1e-6
    )


def kinds_of(model):
    return {layer["name"].split("_")[0] for layer in model.provenance.layers}


@pytest.mark.parametrize(
    ("fields", "roles", "is_table"),
    [
        ("size", "", True),
        ("colour", "", True),
        ("size, shop", "shop: name", True),
        ("shop", "shop: text", False),
        ("size, icon", "icon: pixels[2, 2, 1]", False),
    ],
)
def test_it_is_the_default_for_a_table(fields, roles, is_table):
    columns = table(60) | {"icon": [bytes([row] * 4) for row in range(60)]}

    model = fit(records(columns, target="y", features=fields, roles=roles), epochs=1)

    assert ("members" in kinds_of(model)) == is_table
    assert model.provenance.options["optimizer"] == ("muon" if is_table else "adam")


def test_a_small_table_trains_again_with_its_validation_rows():
    """With so many fields to a row, only the rows that were trained on are well known."""
    rng, log = np.random.default_rng(0), Log()
    columns = {f"x{n}": rng.normal(size=100) for n in range(30)} | {"y": rng.normal(size=100)}
    columns["y"] = columns["y"] / 2 + sum(columns[f"x{n}"] for n in range(30))

    refitted = fit_job.fit(SMALL, records(columns, target="y"), FitOptions(), log)
    first = fit(records(columns, target="y"), SMALL, validation_share=0.1)
    errors = [np.abs(score(one, columns).answers.value - columns["y"]) for one in (refitted, first)]
    held_out = errors[1].argsort()[-5:]

    assert history(refitted, "validation_loss") == history(first, "validation_loss")
    assert f"Training again up to epoch {first.provenance.kept_epoch}," in log.notes[-1]
    assert errors[0][held_out].mean() < errors[1][held_out].mean() / 2
    assert (first.provenance.training_rows, refitted.provenance.training_rows) == (90, 100)
    for earlier in (first, refitted):
        later = fit(records(columns, target="y"), start_from=earlier, epochs=1)
        assert ("will flatter it" in str(later.provenance.warnings)) == (earlier is refitted)


@pytest.mark.parametrize(
    "chosen", [{"epochs": 3}, {"minutes": 1}, {"validation_share": 0.1}, {"split": "random"}]
)
def test_a_run_that_the_user_has_laid_out_is_not_repeated(chosen):
    assert tabular.refits(FitOptions(), Scale(9_999, False))
    assert not tabular.refits(FitOptions(), Scale(10_000, False))
    assert not tabular.refits(FitOptions(**chosen), Scale(9_999, False))


def test_a_checkpoint_of_its_own_recipe_does_not_resume_under_adam(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    fit(records(table(60), target="y"), epochs=1, checkpoint="run")

    with pytest.raises(OptionError, match="made with optimizer auto, where this run has adam"):
        fit(records(table(60), target="y"), epochs=2, checkpoint="run", optimizer="adam")
