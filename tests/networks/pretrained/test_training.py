"""Training a head, fine-tuning, and what a saved model holds."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from encoders import pretrained, reviews, save_image_encoder
from hpcc_dl.config import FitOptions
from hpcc_dl.inference import fixed_features
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.records.source import Records
from making import evaluate, fit, records, score
from processes import together

FIXTURE = Path(__file__).parents[2] / "fixtures/pretrained-1.model"
# What hpcc-dl score said when the fixture was made. The fixture never changes.
ANSWERS = [0.54084, 0.44116, 0.60786, 0.55574]


def texts(columns, **selection):
    return records(columns, **{"target": "label", "roles": "text: text", **selection})


def pictures():
    """Grey noise, whose top is dark in one class and bright in the other."""
    pixels, labels = np.random.default_rng(0).integers(0, 60, (24, 8, 8), np.uint8), [0, 1] * 12
    pixels[1::2, :4] += 190
    columns = {"image": [row.tobytes() for row in pixels], "label": labels}
    return records(columns, target="label", roles="image: pixels[8, 8]")


def moves(model, folder, prefix):
    """How far each of the encoder's weights is from the one of that name in the folder."""
    published = safetensors.numpy.load_file(folder / "model.safetensors")
    return {
        name: np.abs(weight - published[name.replace("encoder.", prefix, 1)]).max()
        for name, weight in model.member.weights.items()
        if name.startswith("encoder.")
    }


@pytest.fixture
def rows_encoded(monkeypatch):
    from hpcc_dl.networks.pretrained.encoder import Encoder

    counts, vectors = [], Encoder.vectors

    def counting(self, values, **how):
        counts.append(len(values))
        return vectors(self, values, **how)

    monkeypatch.setattr(Encoder, "vectors", counting)
    return counts


def test_a_frozen_encoder_sees_each_row_once_and_stays_as_it_was(text_folder, rows_encoded):
    model = fit(texts(reviews(100)), pretrained(text_folder), epochs=30, learning_rate=0.05)

    assert sum(rows_encoded) == 100
    assert set(moves(model, text_folder, "bert.").values()) == {0}
    assert evaluate(model, texts(reviews(100, seed=1)))["accuracy"] > 0.7  # chance is 0.5


def test_features_that_do_not_fit_in_memory_are_recomputed_to_the_same_end(
    text_folder, rows_encoded, monkeypatch
):
    columns = {**reviews(40), "size": np.arange(40) % 7, "share": 1 + np.arange(40) % 3}

    def head():
        model = fit(texts(columns, weight="share"), pretrained(text_folder), epochs=3)
        return model.member.weights["head.weight"]

    once = head()
    monkeypatch.setattr(fixed_features, "machine", SimpleNamespace(free_memory=lambda: 100))
    again = head()

    assert sum(rows_encoded) >= 40 + 3 * 40
    assert np.abs(once).max() > 1e-3
    np.testing.assert_allclose(again, once, atol=1e-5)


def test_augmented_images_go_through_the_encoder_in_every_epoch(image_folder, rows_encoded):
    fit(pictures(), pretrained(image_folder), epochs=3, augment="flip", validation_share=0)

    assert sum(rows_encoded) == 3 * 24


def test_fine_tuning_is_gentle_by_default_and_spares_frozen_layers(text_folder):
    model = fit(texts(reviews(64)), pretrained(text_folder, True), freeze="embeddings, block_1")

    moved = moves(model, text_folder, "bert.")
    assert {name for name, far in moved.items() if far} <= {n for n in moved if ".layer.1." in n}
    # A step of Adam is about its rate at most, and there are four epochs of four steps.
    assert 2e-5 < max(moved.values()) < 16 * 2e-5


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_tuned_encoders_head_steps_as_far_as_a_frozen_ones(optimizer, text_folder):
    def chances(tune):
        options = {"epochs": 3, "batch_size": 16, "freeze": "body", "optimizer": optimizer}
        model = fit(texts(reviews(32)), pretrained(text_folder, tune), **options)
        values = score(model, reviews(8)).answers.value
        return values - values.mean()  # the bias moves at the plain rate

    frozen = chances(tune=False)

    assert np.ptp(frozen) > 1e-3
    np.testing.assert_allclose(chances(tune=True), frozen, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_two_workers_reach_the_head_of_one(text_folder):
    columns, described = reviews(100), pretrained(text_folder)
    alone = fit(texts(columns), described, epochs=3)

    def work(world, log):
        whole = texts(columns, chunk_rows=64)
        own = Records(whole.selection, [list(whole.chunks)[world.rank]])
        options = FitOptions(epochs=3, workers=2)
        return fit_job.fit(described, own, options, log, world=world)

    (model,) = filter(None, together(2, work))

    assert all(worker["rows"] > 10 for worker in model.provenance.workers)
    assert len(model.provenance.workers) == 2
    head = alone.member.weights["head.weight"]
    np.testing.assert_allclose(model.member.weights["head.weight"], head, atol=1e-5)


def test_fine_tuning_learns_images_and_keeps_batch_statistics(tmp_path):
    folder = save_image_encoder(tmp_path, "resnet")

    model = fit(pictures(), pretrained(folder, True), epochs=10, learning_rate=1e-3)

    assert evaluate(model, pictures())["accuracy"] == 1
    for name, far in moves(model, folder, "resnet.").items():
        assert (far == 0) == (".running_" in name), name


def test_other_fields_join_the_encoders_vectors(text_folder):
    random = np.random.default_rng(0)
    size, shop, tag = random.normal(size=700), np.arange(700) % 70, random.integers(0, 2, 700)
    columns = {
        "text": ["the film"] * 700,
        "title": ["a plot"] * 700,
        "size": size,
        "shop": [f"s{number}" for number in shop],
        "tags": [[f"t{number}"] for number in tag],
        "price": size + 2 * (shop % 2) + 2 * tag,
    }
    data = {"target": "price", "roles": "text, title: text"}

    model = fit(texts(columns, **data), pretrained(text_folder), epochs=10, learning_rate=0.02)

    assert evaluate(model, texts(columns, **data))["r2"] > 0.95


def test_a_saved_model_scores_and_gains_a_class_without_its_folder(text_folder, tmp_path):
    folder = shutil.copytree(text_folder, tmp_path / "copy")
    options = {"epochs": 15, "learning_rate": 2e-3}
    model = fit(texts(reviews(64)), pretrained(folder, True), **options)
    three = reviews(96, ("good", "bad", "odd"))

    shutil.rmtree(folder)
    loaded = from_bytes(to_bytes(model))
    further = fit(texts(three), start_from=loaded, **options)

    assert score(loaded, reviews(20, seed=1)).answers.prediction == reviews(20)["label"]
    assert evaluate(further, texts(three))["accuracy"] == 1


def test_a_summary_counts_every_weight_once(text_folder):
    layers = fit_job.preview(pretrained(text_folder), texts(reviews(20)))

    block = 4 * (16 * 16 + 16) + (16 * 32 + 32) + (32 * 16 + 16) + 2 * 32
    assert [(layer.name, layer.shape, layer.parameters) for layer in layers] == [
        ("embeddings", [16, 16], (15 + 16 + 2) * 16 + 32),
        ("block_1", [16, 16], block),
        ("block_2", [16, 16], block),
        ("pooled", [16], 0),
        ("head", [2], 2 * 16 + 2),
    ]


def test_a_stored_encoder_of_format_1_gives_the_answers_that_it_gave():
    pytest.importorskip("transformers")

    answers = score(from_bytes(FIXTURE.read_bytes()), reviews(4)).answers

    assert list(answers.value) == pytest.approx(ANSWERS, abs=1e-4)
