"""Pretrained against from scratch, on 100 rows a class. Pass -s to see the figures."""

from collections import defaultdict

import pytest

from encoders import from_hub, pretrained
from hpcc_dl.datasets import store
from hpcc_dl.datasets.catalog import DATA_SETS
from making import evaluate, fit, network, records

pytestmark = pytest.mark.long


def files(name, origin, folder):
    return store.get(next(known for known in DATA_SETS if known.name == name), origin, folder)


def accuracies(networks, training, testing, test_rows_a_class, role):
    """Rows are a label and a value, and each class gives its first ones. No option is set."""

    def first(rows, count):
        by_label = defaultdict(list)
        for label, value in rows:
            by_label[label].append({"label": label, "x": value})
        kept = [row for group in by_label.values() for row in group[:count]]
        columns = {name: [row[name] for row in kept] for name in ("label", "x")}
        return records(columns, target="label", roles=f"x: {role}")

    found = {}
    for name, described in networks.items():
        model = fit(first(training, 100), described)
        found[name] = evaluate(model, first(testing, test_rows_a_class))["accuracy"]
        print(f"{name}: {found[name]:.1%}")
    return found


def test_minilm_beats_training_from_scratch_on_200_reviews(real_data, tmp_path):
    from_hub(name := "sentence-transformers/all-MiniLM-L6-v2")
    training, testing = (
        [line.split("\t") for line in path.read_text("utf-8").rstrip("\n").split("\n")]
        for path in files("imdb", real_data, tmp_path)[2:]
    )
    networks = {
        "default": "",
        "textClassifier": network({"type": "text_classifier"}),
        "frozen": pretrained(name),
        "tuned": pretrained(name, tune=True),
    }

    found = accuracies(networks, training, testing, 250, "text")

    assert min(found["frozen"], found["tuned"]) > max(found["default"], found["textClassifier"])


def test_dinov2_beats_training_from_scratch_on_1000_pictures(real_data, tmp_path):
    from_hub(name := "facebook/dinov2-small")
    training, testing = (
        [(content[at], content[at + 1 : at + 785]) for at in range(0, len(content), 785)]
        for content in (path.read_bytes() for path in files("fashionmnist", real_data, tmp_path))
    )
    networks = {"default": "", "frozen": pretrained(name)}

    found = accuracies(networks, training, testing, 100, "pixels[28, 28, 1]")

    assert found["frozen"] > found["default"]
