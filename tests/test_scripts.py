"""The scripts, as a new user meets them."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecl.harness.cluster import platform_home

CHECKOUT = Path(__file__).parents[1]
needs_platform = pytest.mark.skipif(
    not shutil.which("eclcc"),
    reason="the HPCC Systems platform is not installed: eclcc is not on PATH",
)


def run(*argv, **keywords):
    finished = subprocess.run(argv, capture_output=True, text=True, **keywords)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def benchmark(name, folder, *argv):
    """The figures that it writes."""
    path = os.pathsep.join([*sys.path, str(CHECKOUT / "scripts")])
    argv = ["--only", name, "--rounds", "1", "--json", folder / "figures.json", *argv]
    run(sys.executable, "-m", "benchmarks", *argv, env=os.environ | {"PYTHONPATH": path})
    return json.loads((folder / "figures.json").read_text())[name]


def assert_learnt_the_digits(printed):
    assert float(re.search(r"Test Accuracy: (\S+)", printed)[1]) > 0.93
    one_hots = re.findall(r"^\[([01,]+)\]$", printed, re.M)
    assert len(one_hots) == 10
    assert [row.split(",").index("1") for row in one_hots[:5]] == [7, 2, 1, 0, 4]


def path_without_eclcc(folder):
    """PATH, with each folder that holds eclcc replaced by links to all its other programs."""
    kept = []
    for number, place in enumerate(map(Path, os.get_exec_path())):
        if (place / "eclcc").exists():
            (copy := folder / str(number)).mkdir()
            for program in set(place.iterdir()) - {place / "eclcc"}:
                (copy / program.name).symlink_to(program)
            place = copy
        kept.append(str(place))
    return os.pathsep.join(kept)


@pytest.mark.long
def test_run_uses_the_command_line_where_there_is_no_platform(tmp_path):
    variables = {**os.environ, "PATH": path_without_eclcc(tmp_path)}

    printed = run(CHECKOUT / "scripts/run", "0", "1", env=variables)

    assert "through the command line" in printed
    assert_learnt_the_digits(printed)


@pytest.mark.long
@needs_platform
def test_run_uses_ecl_where_there_is_a_platform():
    printed = run(CHECKOUT / "scripts/run", "0", "1")

    assert "as a standalone ECL program" in printed
    assert_learnt_the_digits(printed)


@pytest.mark.long
@needs_platform
def test_run_says_how_to_enable_a_python_plugin_that_eclcc_cannot_find():
    without_plugins = platform_home() / "lib"
    variables = {**os.environ, "ECLCC_LIBRARY_PATH": str(without_plugins)}

    finished = subprocess.run(
        [CHECKOUT / "scripts/run", "0", "1"], env=variables, capture_output=True, text=True
    )

    assert finished.returncode == 1
    assert "cannot find -lpy3embed" in finished.stdout + finished.stderr
    assert "add python3 to additionalPlugins" in finished.stderr


def test_the_gpu_tests_pass_in_a_process_of_their_own(with_gpus):
    argv = ["-m", "pytest", "-p", "no:cacheprovider", "-m", "gpu"]

    assert " passed" in run(sys.executable, *argv, env=with_gpus, cwd=CHECKOUT)


@pytest.mark.long
def test_the_benchmark_of_steps_trains_alike_with_and_without_a_graph(tmp_path):
    trainers = ["ours", "eager", "graph-TF32"]

    runs = benchmark("steps", tmp_path, "--networks", "Adult", "--trainers", *trainers)["Adult"]

    accuracies = [runs[trainer][0]["accuracy"] for trainer in trainers]
    assert min(accuracies) > 0.78  # of two classes that are equally common
    assert max(accuracies) - min(accuracies) < 0.04


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """The benchmark's module, with a table for each task. Targets follow a kind and a date."""
    draw, rows = np.random.default_rng(0), 1_000
    kinds, days = draw.integers(3, size=rows), draw.integers(700, size=rows)
    targets = {
        "binary": np.where(kinds > draw.integers(2, size=rows), "no", "yes"),
        "multiclass": np.array([10, 9, 100])[kinds],
        "regression": 5 * (kinds == 1) + days / 100 + draw.standard_normal(rows),
    }
    fields = {"kind": kinds, "day": np.datetime64("2020-01-01") + days, "row": range(rows)}
    for task, target in targets.items():
        pd.DataFrame(fields | {"y": target}).to_csv(tmp_path / f"{task}.csv.xz", index=False)
    about = {"target": "y", "categorical": ["kind"], "dates": ["day"]}
    index = [about | {"name": task, "task": task} for task in targets]
    (tmp_path / "index.json").write_text(json.dumps(index))
    monkeypatch.setenv("HPCC_DL_TABLES", str(tmp_path))
    monkeypatch.syspath_prepend(CHECKOUT / "scripts")
    return importlib.import_module("benchmarks.tables")


def test_the_benchmark_of_tables_validates_without_the_test_rows(tables):
    tested, validated = tables.read("binary"), tables.read("binary", validate=True)

    assert sorted([*tested.training.row, *tested.held_out.row]) == list(range(1_000))
    assert sorted([*validated.training.row, *validated.held_out.row]) == sorted(tested.training.row)
    assert (len(tested.held_out), len(validated.held_out)) == (200, 160)


@pytest.mark.long
def test_the_benchmark_of_tables_finds_the_errors_that_the_noise_leaves(tables, tmp_path):
    found = benchmark("tables", tmp_path, "--size", "small", "--learners", "ours", "linear")

    for learner in ("ours", "linear"):
        # The middle kind is a coin's toss, so a ninth of the pairs are ties.
        assert found["binary"][learner]["error"] == pytest.approx(1 / 18, abs=0.03)
        assert found["multiclass"][learner]["error"] < 0.3  # guessing has 1.1
        assert found["regression"][learner]["error"] == pytest.approx(1, abs=0.25)
