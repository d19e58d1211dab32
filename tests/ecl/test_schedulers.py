"""A training that is submitted to each real scheduler, and its model in ECL."""

import csv
import io
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from cluster.schedulers.grid import ADDRESSES, HPCC_DL, open_grid, unavailable
from hpcc_dl.models.model import from_bytes

FILE, TARGET = "it's $(touch run); rows.csv", "side of `x` = y"
# The nodes that each scheduler is asked for. A long run tries the other number too.
NODES = {"slurm": 2, "sge": 1}


def train(scheduler, nodes, folder):
    """Gives the model's file."""
    if reason := unavailable(scheduler):
        pytest.skip(reason)
    text = io.StringIO()
    points = np.random.default_rng(0).uniform(-1, 1, (600, 2)).round(3)
    rows = [(x, y, "below" if x > y else "above") for x, y in points]
    csv.writer(text).writerows([("x", "y", TARGET), *rows])
    (folder / FILE).write_text(text.getvalue())
    training = ("train", FILE, "--target", TARGET, "--mlp", "8", "--out", "the model")
    options = ("--epochs", "5", "--learning-rate", "0.05", "--validation-share", "0")
    resources = ["--nodes", str(nodes), *["--pe", "spread"] * (scheduler == "sge" and nodes > 1)]
    (folder / "grid").mkdir()
    with open_grid(scheduler, folder / "grid") as grid:
        submit = (*HPCC_DL, "submit", "--scheduler", scheduler, *resources)
        job = grid.run(*submit, *training, *options, "--workers", str(nodes), cwd=folder)
        log = grid.run(*HPCC_DL, "job", "logs", "--follow", job, cwd=folder)
    assert float(re.search(r"Accuracy: ([\d.]+)", log)[1]) > 0.95, log
    assert not (folder / "run").exists()
    return folder / "the model"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return cache(lambda scheduler, nodes: train(scheduler, nodes, tmp_path_factory.mktemp("job")))


@pytest.mark.parametrize(
    ("scheduler", "nodes"),
    [
        *NODES.items(),
        *(pytest.param(name, 3 - nodes, marks=pytest.mark.long) for name, nodes in NODES.items()),
    ],
)
def test_each_node_trains_on_its_share(trained, scheduler, nodes):
    workers = from_bytes(trained(scheduler, nodes).read_bytes()).provenance.workers

    shares = [worker["rows"] for worker in workers]
    assert sum(shares) == 600
    assert shares == pytest.approx([600 / nodes] * nodes, rel=0.15)
    assert len({worker["host"] for worker in workers} & set(ADDRESSES)) == nodes


def test_ecl_scores_with_each_schedulers_model(site, trained):
    command = Path(sys.executable).with_name("hpcc-dl")
    for scheduler, nodes in NODES.items():
        put = ("models", "put", trained(scheduler, nodes), f"~models::{scheduler}")
        site.check(command, *put, "--drop-zone", site.cluster.drop_zone)

    workunit = site.run(
        """points := DATASET([{0.9, -0.5}, {-0.7, 0.2}, {0.1, 0.8}], {REAL x, REAL y});
        slurm := model.score(model.load('~models::slurm'), points);
        sge := model.score(model.load('~models::sge'), points);
        OUTPUT(slurm, {prediction}, NAMED('slurm'));
        OUTPUT(sge, {prediction}, NAMED('sge'));""",
        "hthor",
    )

    for scheduler in NODES:
        assert [row["prediction"] for row in workunit[scheduler]] == ["below", "above", "above"]
