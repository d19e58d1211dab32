"""Every example and every program in the manual, in a short form and on stand-in data."""

import re

import numpy as np
import pytest

from ecl.harness.workunits import CHECKOUT

# What each must pass here: the stand-in data is easy, and MNIST is trained for one epoch.
BARS = {
    "boston_housing": ("r2", 0.8),
    "churn": ("accuracy", 0.95),
    "claims": ("gini", 0.25),
    "customer_value": ("r2", 0.8),
    "fashion_cnn": ("accuracy", 0.9),
    "fashion_mlp": ("accuracy", 0.9),
    "fashion_search": ("accuracy", 0.9),
    "imdb_ids": ("accuracy", 0.9),
    "imdb_text": ("accuracy", 0.9),
    "mnist_cnn": ("accuracy", 0.96),
    "mnist_keras": ("accuracy", 0.9),
    "mnist_layers": ("accuracy", 0.9),
    "reuters": ("accuracy", 0.9),
}
RUN_ELSEWHERE = {
    "cifar10",
    "custom_tensorflow",
    "custom_torch",
    "entities",
    "forecasting",
    "intervals",
    "mnist_mlp",
    "pictures",
    "serving",
}
LONG = {"fashion_cnn", "fashion_mlp", "mnist_cnn"}
EXAMPLES = sorted(path.stem for path in (CHECKOUT / "examples").glob("*.ecl"))
MANUAL = {
    f"{page.name}-{number}": program
    for page in [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
    for number, program in enumerate(re.findall(r"```ecl\n(.*?)```", page.read_text(), re.S), 1)
}


def stand_ins(split, rows, rng):
    """The content of each data set's sprayable file, with a plain signal in it."""
    labels = rng.integers(0, 10, rows)
    images = rng.integers(0, 50, (rows, 28, 28), np.uint8)
    images[np.arange(rows), 2 * labels + 4] = 255
    words = np.column_stack([labels % 2 + 1] * 3 + [rng.integers(3, 50, (rows, 9))])
    districts = rng.normal(size=(rows, 13))

    def lines(table):
        return "".join(",".join(map(str, row)) + "\n" for row in table.tolist()).encode()

    return {
        f"fashionmnist_{split}": np.column_stack([labels, images.reshape(rows, -1)])
        .astype(np.uint8)
        .tobytes(),
        f"imdb_{split}.csv": lines(np.column_stack([labels % 2, words])),
        f"reuters_{split}.csv": lines(
            np.column_stack([labels, labels + 50, labels + 50, words[:, 3:6]])
        ),
        f"imdb_text_{split}.tsv": "".join(
            f'{label % 2}\tA "film", {("dull", "superb")[label % 2]} at the café.\n'
            for label in labels
        ).encode(),
        f"bostonhousing_{split}.csv": lines(np.column_stack([20 + 5 * districts[:, 5], districts])),
    }


@pytest.fixture(scope="module")
def sprayed(site, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("stand_ins"), np.random.default_rng(0)
    for name, content in (stand_ins("train", 600, rng) | stand_ins("test", 100, rng)).items():
        (folder / name).write_bytes(content)
    for name in ("fashionmnist", "imdb", "reuters", "bostonhousing"):
        site.spray(name, "--to", folder, "--from", folder)
    return site


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.long] * (name in LONG))
        for name in EXAMPLES
        if name not in RUN_ELSEWHERE
    ],
)
def test_an_example_learns(sprayed, name):
    metric, bar = BARS[name]

    workunit = sprayed.run(CHECKOUT / f"examples/{name}.ecl", epochs=1 if "mnist" in name else 3)

    assert workunit["evaluation"][0][metric] > bar
    assert workunit.trainings == {"fashion_search": 0, "claims": 2}.get(name, 1)


@pytest.mark.parametrize("name", MANUAL)
def test_a_program_in_the_manual_runs(site, name):
    assert "<Row>" in site.run(MANUAL[name]).text


def test_the_first_program_of_a_jobs_page_gives_the_right_answers(site):
    fares, tickets, digits, loans = (
        site.run(MANUAL[f"{page}.md-1"]) for page in ("tables", "text", "pictures", "serving")
    )

    assert fares["meanError"] < 0.5
    assert [row["prediction"] for row in tickets["predictions"]] == ["billing", "network"]
    assert digits["accuracy"] > 0.85
    assert [row["value"] > 0.5 for row in loans["explained"]] == [False, True]
