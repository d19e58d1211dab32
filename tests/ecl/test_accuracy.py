"""The examples at full length on the real data sets, from ECL on a two-worker Thor."""

import lzma
import re

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from ecl.harness.workunits import CHECKOUT, open_site

pytestmark = pytest.mark.long

ADULT = """
personRec := RECORD
    UNSIGNED1 age; STRING workClass; UNSIGNED4 sampleWeight; STRING education; UNSIGNED1 schooling;
    STRING maritalStatus; STRING occupation; STRING relationship; STRING race; STRING sex;
    UNSIGNED4 capitalGain; UNSIGNED4 capitalLoss; UNSIGNED1 hours; STRING country; STRING income;
END;
people(STRING name) := DATASET(name, personRec, CSV)(age > 0);
// The publisher's test labels end in a full stop, and its training labels do not.
testing := PROJECT(people('{test}'), TRANSFORM(personRec,
    SELF.income := REGEXREPLACE('[.]$', LEFT.income, ''), SELF := LEFT));
trained := model.fit(model.init(), Datasets.fromRecords(people('{data}'), 'income'));
OUTPUT(model.evaluate(trained, Datasets.fromRecords(testing, 'income')), NAMED('evaluation'));
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sprayable")


@pytest.fixture(scope="module")
def real(can_start_cluster, real_data, folder, tmp_path_factory):
    with open_site(tmp_path_factory.mktemp("cluster")) as site:
        for name in ("mnist", "fashionmnist", "imdb", "reuters", "bostonhousing"):
            site.spray(name, "--from", real_data, "--to", folder)
        site.patience = 3600
        yield site


def evaluation(site, program):
    (found,) = site.run(program)["evaluation"]
    print({name: found[name] for name in ("rowcount", "accuracy", "rocauc", "mae")})
    return found


@pytest.mark.parametrize("target", ["hthor", "thor"])
def test_the_mlp_example_reaches_98_per_cent(real, target):
    line = real.run(CHECKOUT / "examples/mnist_mlp.ecl", target)["test"]
    print(line)
    assert float(re.search(r"Accuracy: (\S+)", line)[1]) >= 0.98


@pytest.mark.parametrize(
    ("name", "bar"),
    [
        ("imdb_ids", 0.88),
        ("imdb_text", 0.88),
        ("reuters", 0.79),
        ("fashion_mlp", 0.885),
        ("mnist_cnn", 0.99),
        ("fashion_cnn", 0.91),
    ],
)
def test_an_example_reaches_its_accuracy(real, name, bar):
    assert evaluation(real, CHECKOUT / f"examples/{name}.ecl")["accuracy"] >= bar


@pytest.mark.gpu
def test_the_cifar10_example_reaches_93_per_cent(real, real_data, folder):
    if not any(real_data.rglob("cifar-10-binary.tar.gz")):
        pytest.skip("HPCC_DL_TEST_DATA has no cifar-10-binary.tar.gz")
    real.spray("cifar10", "--from", real_data, "--to", folder)

    assert evaluation(real, CHECKOUT / "examples/cifar10.ecl")["accuracy"] >= 0.93


def test_boston_housing_beats_linear_regression(real, folder):
    train, test = (
        np.loadtxt(folder / f"bostonhousing_{s}.csv", delimiter=",") for s in ("train", "test")
    )
    line = LinearRegression().fit(train[:, 1:], train[:, 0])
    linear_error = np.abs(line.predict(test[:, 1:]) - test[:, 0]).mean()
    print("linear regression:", linear_error)

    assert evaluation(real, CHECKOUT / "examples/boston_housing.ecl")["mae"] < linear_error


def test_adult_needs_only_its_target_named(real, real_data):
    names = {}
    for split in ("data", "test"):
        path = next(real_data.rglob(f"adult.{split}*"))
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        names[split] = real.dropped(f"adult_{split}.csv", content)

    found = evaluation(real, ADULT.format(**names))

    assert found["rowcount"] == 16_281
    assert found["accuracy"] >= 0.85
    assert found["rocauc"] >= 0.90


def test_a_search_beats_the_default_mlp_on_rows_that_it_never_saw(real):
    default = """
        trained := model.fit(model.mlp([512, 512]), Datasets.fashion_mnist.LoadTrainData());
        OUTPUT(model.evaluate(trained, Datasets.fashion_mnist.LoadTestData()), NAMED('evaluation'));
    """
    search = real.run(CHECKOUT / "examples/fashion_search.ecl")
    print(search["leaderboard"], search["evaluation"][0]["accuracy"])
    assert len(search["leaderboard"]) == 20
    assert search["evaluation"][0]["accuracy"] > evaluation(real, default)["accuracy"]
