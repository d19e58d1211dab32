"""What a model says of where it came from."""

import hashlib
import json
import platform
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch

from hpcc_dl.cli.main import main
from hpcc_dl.inference.scorer import with_threshold
from hpcc_dl.models.combining import average, ensemble
from hpcc_dl.models.inspection import inspect
from hpcc_dl.models.model import from_bytes, to_bytes
from making import fit, mlp, records

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = np.arange(100.0)
COLUMNS = {"id": np.arange(100), "x": X / 7, "kind": ["a", "b"] * 50, "w": X + 1, "y": X > 50}


def trained(columns=COLUMNS, chunk_rows=None, **options):
    data = records(columns, chunk_rows, target="y", weight="w")
    return from_bytes(to_bytes(fit(data, mlp(2), epochs=1, **options)))


def checksum(model):
    return hashlib.sha256(to_bytes(model)[:-64]).hexdigest()


@pytest.fixture(scope="module")
def first():
    return trained()


def test_a_model_says_what_it_is(first):
    found = inspect(first)

    assert {own["field"]: own["role"] for own in found["fields"]} == {
        "id": "unused",
        "x": "number",
        "kind": "category",
        "y": "target",
        "w": "weight",
    }
    assert (found["rows"], found["training_rows"], found["validation_rows"]) == (100, 90, 10)
    assert (found["version"], found["parents"], found["target"]) == (checksum(first), [], "y")
    assert (found["options"]["epochs"], found["options"]["optimizer"]) == (1, "adam")
    assert found["libraries"]["python"] == platform.python_version()
    assert torch.__version__.startswith(found["libraries"]["torch"])
    assert datetime.now(UTC) - datetime.fromisoformat(found["created"]) < timedelta(hours=1)


def test_the_fingerprint_follows_the_rows_and_nothing_else(first):
    again = trained(chunk_rows=7, seed=5)
    altered = trained(COLUMNS | {"kind": ["a", "b"] * 49 + ["a", "a"]})

    assert inspect(again)["fingerprint"] == inspect(first)["fingerprint"]
    assert inspect(altered)["fingerprint"] != inspect(first)["fingerprint"]


def test_a_model_names_those_that_it_came_from(first):
    child, other = trained(start_from=first), trained(COLUMNS | {"x": X / 8}, start_from=first)
    cautious = inspect(with_threshold(child, 0.9))

    assert inspect(child)["parents"] == cautious["parents"] == [checksum(first)]
    assert (cautious["threshold"], cautious["options"]["threshold"]) == (0.9, 0.9)
    assert cautious["version"] == checksum(with_threshold(child, 0.9)) != checksum(child)
    for combine in (ensemble, average):
        same, apart = inspect(combine([child, first])), inspect(combine([child, other]))
        assert apart["parents"] == [checksum(child), checksum(other)]
        assert (same["fingerprint"], same["rows"]) == (inspect(first)["fingerprint"], 100)
        assert (apart["fingerprint"], apart["rows"], apart["options"]) == (None, None, {})


def test_the_command_reads_a_released_model_with_source_and_builds_nothing(capsys, monkeypatch):
    monkeypatch.delattr("hpcc_dl.networks.frameworks.restore")
    path = FIXTURES / "custom-1.model"

    assert main(["inspect", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert main(["inspect", str(path)]) == 0

    assert (found["carries_code"], found["has_summaries"]) == (True, False)
    assert (found["created"], found["fingerprint"]) == (None, None)
    assert found["version"] == path.read_bytes()[-64:].decode()
    assert found["version"] in capsys.readouterr().out
