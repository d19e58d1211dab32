"""The publishers' real files give the figures that are published for them."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def get(run_datasets, real_data):
    return lambda name: [Path(line) for line in run_datasets("get", name, "--from", str(real_data))]


def rows(path, separator=","):
    return [line.split(separator) for line in path.read_text("utf-8").splitlines()]


def test_fashion_mnist_has_ten_classes_of_equal_size(get):
    train, test = (np.fromfile(path, np.uint8).reshape(-1, 785) for path in get("fashion_mnist"))

    assert np.bincount(train[:, 0]).tolist() == [6000] * 10
    assert np.bincount(test[:, 0]).tolist() == [1000] * 10
    assert train[:, 1:].mean() / 255 == pytest.approx(0.2860, abs=1e-4)


def test_cifar10_has_ten_classes_of_equal_size(get, real_data):
    if not any(real_data.rglob("cifar-10-binary.tar.gz")):
        pytest.skip("HPCC_DL_TEST_DATA has no cifar-10-binary.tar.gz")
    train, test = (np.fromfile(path, np.uint8).reshape(-1, 3073) for path in get("cifar10"))

    assert np.bincount(train[:, 0]).tolist() == [5000] * 10
    assert np.bincount(test[:, 0]).tolist() == [1000] * 10
    colours = train[:, 1:].reshape(-1, 3).mean(axis=0) / 255
    assert colours == pytest.approx([0.4914, 0.4822, 0.4465], abs=1e-4)


def test_imdb_is_balanced_and_mixed_and_its_ids_are_ranks(get):
    paths = get("imdb")

    for ids, text in zip(paths[:2], paths[2:], strict=True):
        labels = [label for label, _ in rows(text, "\t")]
        assert [row[0] for row in rows(ids)] == labels
        assert Counter(labels) == {"0": 12_500, "1": 12_500}
        assert 400 < labels[:1000].count("1") < 600
    # The word index ranks the training reviews' words, so our counts must fall as ids rise.
    counts = Counter(word for row in rows(paths[0]) for word in row[1:])
    by_id = [counts[str(rank)] for rank in range(1, 10_001)]
    assert by_id == sorted(by_id, reverse=True)
    assert by_id[-1] > 0


def test_reuters_has_11228_wires_on_46_topics(get):
    train, test = map(rows, get("reuters"))

    assert (len(train), len(test)) == (8982, 2246)
    assert {int(row[0]) for row in train + test} == set(range(46))


def test_boston_housing_has_506_prices_with_13_values_each(get):
    train, test = (np.loadtxt(path, delimiter=",") for path in get("boston_housing"))

    assert (train.shape, test.shape) == ((404, 14), (102, 14))
    assert np.concatenate([train, test])[:, 0].mean() == pytest.approx(22.5328, abs=1e-4)
