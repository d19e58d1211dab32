"""The commands on the manual's pages, as they are written, on generated files."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jobs.pairs import people
from picture_files import fill_folder

pytestmark = pytest.mark.long

DOCS = Path(__file__).parents[2] / "docs"
ROWS = 400


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def printed(command):
    """Runs a page's commands in order, and gives what each printed."""

    def run(page):
        lines = re.findall(r"^\$ hpcc-dl (.*)", (DOCS / page).read_text(), re.M)
        return {line.split()[0]: command(line) for line in lines}

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def rides(command, rng):
    table = pd.DataFrame({"id": range(ROWS), "miles": rng.uniform(1, 20, ROWS)})
    table["fare"] = 1 + table.miles / 2 + rng.uniform(-0.2, 0.2, ROWS)
    table[100:].to_csv("rides.csv", index=False)
    table[:100].to_csv("unseen_rides.csv", index=False)
    return table[:100]


@pytest.fixture
def customers(command, rng):
    table = pd.DataFrame({"calls": rng.integers(0, 7, ROWS), "seats": rng.integers(1, 20, ROWS)})
    table = table.assign(churned=table.calls > 4, spend=120 * table.seats)
    table.to_csv("customers.csv", index=False)
    return table


def test_tables(printed, rides):
    scored = pd.read_csv(io.StringIO(printed("tables.md")["score"]))

    assert (scored.value - rides.fare).abs().mean() < 0.5


def test_intervals(printed, rides):
    scored = pd.read_csv(io.StringIO(printed("intervals.md")["score"]))

    assert rides.fare.between(scored.low, scored.high).mean() > 0.75


def test_text(printed, rng):
    teams = {"invoice": "billing", "refund": "billing", "router": "network", "signal": "network"}
    subjects = rng.choice(list(teams), ROWS)
    notes = [f"for {n % 9} days my {subject} is wrong" for n, subject in enumerate(subjects)]
    table = pd.DataFrame({"note": notes, "team": [teams[subject] for subject in subjects]})
    table.to_csv("tickets.csv", index=False)
    Path("new_tickets.csv").write_text("note\nWhere is my refund?\nNo signal for days\n")

    scored = rows(printed("text.md")["score"])

    assert [row["prediction"] for row in scored] == ["billing", "network"]


def test_pictures(printed):
    fill_folder(Path("pictures"), 10)
    shutil.copy("pictures/rocket/001.jpg", "new.jpg")

    assert [row["prediction"] for row in rows(printed("pictures.md")["score"])] == ["rocket"]


def test_counts(printed, rng):
    table = pd.DataFrame({"age": rng.integers(18, 78, ROWS), "years": rng.uniform(0.1, 1, ROWS)})
    table["claims"] = rng.poisson(table.years * np.where(table.age < 30, 3, 0.3))
    table.to_csv("policies.csv", index=False)
    Path("quotes.csv").write_text("age,years\n20,1\n20,0.5\n50,1\n")

    year, half, older = (float(row["value"]) for row in rows(printed("counts.md")["score"]))

    assert year == pytest.approx(2 * half, rel=1e-4)
    assert year > 2 * older


def test_several_targets(printed, customers):
    scored = pd.read_csv(io.StringIO(printed("targets.md")["score"]))

    assert scored.value.corr(customers.spend) > 0.95


def test_tuning(printed, customers):
    assert printed("tuning.md")["tune"].count("hidden") == 2


def test_monitoring(printed, customers):
    customers.assign(seats=customers.seats + 10).to_csv("today.csv", index=False)

    found = printed("monitoring.md")

    assert re.search(r"^seats +YES", found["drift"], re.M)
    assert re.search(r"^calls +no", found["drift"], re.M)
    assert re.search(r"^target +churned", found["inspect"], re.M)


def test_matching(printed):
    unseen = people(100, seed=1)
    pd.DataFrame(people(ROWS)).to_csv("labelled.csv", index=False)
    pd.DataFrame(unseen).drop(columns="match").to_csv("candidates.csv", index=False)

    scored = pd.read_csv(io.StringIO(printed("matching.md")["score"]))

    assert (scored.prediction == np.asarray(unseen["match"])).mean() > 0.93
