"""The report, read as a browser would and checked against scikit-learn and known causes."""

import base64
import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

from hpcc_dl.cli.main import main
from hpcc_dl.errors import DataError
from hpcc_dl.models.combining import ensemble
from hpcc_dl.models.model import to_bytes, with_provenance
from hpcc_dl.report import importance
from making import fit, mlp, records, score
from reporting import Page, report

RNG, ROWS = np.random.default_rng(0), 200
CLASSES = ["<script>", "<script>document.title='ran'</script>", r"$\frac{$", "猫 & קטן"]
MARKUP = "<img src=x>"
CAUSE, HINT, NOISE = RNG.normal(size=(3, ROWS))
DAY, NOON = np.datetime64("2025-01-01"), np.datetime64("2025-01-01T12:00:00")
TABLE = {
    "noise": NOISE,
    MARKUP: CAUSE,
    "hint": HINT,
    "note": RNG.choice(["<b>bold</b>", "plain"], ROWS),
    "kind": np.take(CLASSES, np.digitize(CAUSE + HINT / 2 + RNG.normal(0, 0.2, ROWS), [-1, 0, 1])),
}


def trained(columns, **selection):
    return fit(records(columns, **selection), mlp(8), epochs=6, learning_rate=0.05)


@pytest.fixture(scope="module")
def model():
    return trained(TABLE, target="kind")


@pytest.fixture(scope="module")
def text(model):
    return report(model, TABLE)


def test_the_matrix_and_the_classes_are_scikit_learns(model, text):
    predicted, tables = score(model, TABLE).answers.prediction, Page(text).rows
    (_, *labels), *matrix = tables["Confusion matrix"]

    assert labels == sorted(CLASSES)
    counts = [[int(cell or 0) for cell in row[1:]] for row in matrix]
    assert counts == metrics.confusion_matrix(TABLE["kind"], predicted).tolist()
    recalls = metrics.recall_score(TABLE["kind"], predicted, average=None)
    assert [row[3] for row in tables["Classes"][1:]] == [f"{share:.1%}" for share in recalls]


def test_the_mistakes_are_the_surest_of_all_the_chunks(model, text):
    answers = score(model, TABLE).answers
    scored = pd.DataFrame({"said": answers.prediction, "sure": answers.confidence, **TABLE})
    worst = scored[scored.said != scored.kind].nlargest(12, "sure")

    shown = [row[:3] for row in Page(text).rows["Most confident mistakes"][1:]]

    assert shown == [[str(row.Index + 1), row.kind, row.said] for row in worst.itertuples()]
    assert len(shown) == 12


def test_the_fields_that_cause_the_target_matter_most(text):
    rises = {name: float(rise) for name, rise, _ in Page(text).rows["Which fields matter"]}

    assert list(rises)[:2] == [MARKUP, "hint"]
    assert abs(rises["noise"]) < rises["hint"] / 5


def test_the_page_needs_nothing_else(text):
    sources = re.findall(r'<\w[^<>]*\b(?:src|href)="([^"]*)', text)

    assert len(sources) == 4 + 3 + 3  # of the ranking, the numbers and the training
    assert all(source.startswith("data:") for source in sources)
    assert not Page(text).tags & {"script", "link"}


def test_a_browser_shows_a_class_named_script_as_text(text, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    (tmp_path / "report.html").write_text(text, "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *flags, *offline, "--dump-dom", (tmp_path / "report.html").as_uri()]

    built = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()

    shown = Page(built)
    assert [row[0] for row in shown.rows["Classes"][1:]] == sorted(CLASSES)
    assert "<b>bold</b>" in {cell for row in shown.rows["Most confident mistakes"] for cell in row}
    assert "script" not in shown.tags
    assert "<title>A model of kind</title>" in built


def test_a_mistaken_image_is_shown_as_it_is():
    images = RNG.integers(0, 256, (40, 4, 5, 3), np.uint8)
    columns = {"image": [image.tobytes() for image in images], "label": [0, 1] * 20}
    model = trained(columns, target="label", roles="image: pixels[4, 5, 3]")

    text = report(model, columns | {"label": [1, 0] * 20})

    row, url = int(re.search(r'alt="Row (\d+)"', text)[1]), re.search('png;base64,([^"]*)', text)[1]
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(url))), images[row - 1])
    assert "Worst segments" not in text  # as there is no field to cut


def test_a_regression_shows_residuals_and_its_largest_error():
    columns = {"cause": CAUSE, "price in $ or $": 100 + 10 * CAUSE}
    model = trained(columns, target="price in $ or $")
    columns["price in $ or $"][149] = 900

    shown = Page(report(model, columns))

    assert len(shown.images["Residuals"]) == 2
    row, actual, _, error, _ = shown.rows["Largest errors"][1]
    assert (row, actual) == ("150", "900")
    assert float(error) == pytest.approx(100 + 10 * CAUSE[149] - 900, abs=5)


@pytest.mark.parametrize(
    ("values", "wrong", "actual", "error"),
    [
        (2e6 + 1e5 * CAUSE, 3_456_789, "3,456,789", r"-1,\d{3},\d{3}"),
        (37.77 + CAUSE / 1e4, 37.771234, "37.771234", r"-0\.001\d+"),
        (DAY + (100 * CAUSE).astype(int), DAY + 2_000, "2030-06-24", r"-[12],\d{3} days"),
        (NOON + (900 * CAUSE).astype(int), NOON + 9_000, "2025-01-01 14:30:00", r"-1\d\d minutes"),
    ],
)
def test_a_target_is_given_in_its_own_form(values, wrong, actual, error):
    columns = {"cause": CAUSE, "y": values.copy()}
    model = trained(columns, target="y")
    columns["y"][0] = wrong

    _, shown, _, gap, _ = Page(report(model, columns)).rows["Largest errors"][1]

    assert shown == actual
    assert re.fullmatch(error, gap)


def test_a_date_s_errors_are_in_days_and_its_segments_are_dates():
    columns = {"cause": CAUSE, "due": DAY + (100 * CAUSE).astype(int)}
    model, is_late = trained(columns, target="due"), NOISE > 1
    columns |= {"due": columns["due"] + 400 * is_late, "late": is_late}

    text = report(model, columns)

    mae = re.search(r"<b>([\d.]+) days</b>mean absolute error", text)[1]
    assert float(mae) == pytest.approx(400 * is_late.mean(), abs=10)
    mean = DAY + round((columns["due"][is_late] - DAY).astype(int).mean())
    assert Page(text).rows["Worst segments"][1][4] == str(mean)
    assert "Lift" not in re.findall("<h3>(.*?)<", text)


def test_a_colour_is_of_one_class_in_every_chart():
    columns = {"a": CAUSE, "b": HINT}
    columns["kind"] = np.where(abs(CAUSE) > abs(HINT), CAUSE > 0, 2 + (HINT > 0))

    text = report(trained(columns, target="kind", task="multiclass"), columns)

    keys = re.findall(r'key (line\d)"><bdi>(.*?)<', text)
    assert (len(keys), len(set(keys))) == (6, 3)


@pytest.mark.parametrize(
    ("extra", "selection", "heading"),
    [
        ({"a": CAUSE > 0, "b": NOISE > 0}, {"target": "a, b"}, "Most confident mistakes"),
        ({"code": np.arange(ROWS) % 30}, {"target": "code"}, "Commonest confusions"),
        ({}, {"task": "reconstruction"}, "Largest errors"),
    ],
)
def test_other_tasks_list_their_errors(extra, selection, heading):
    columns = {"cause": CAUSE, "hint": HINT, **extra}

    assert len(Page(report(trained(columns, **selection), columns)).rows[heading]) > 12


def test_time_is_shared_out_and_an_older_model_gives_only_the_total(model):
    older = {"epoch": 1, "loss": 1.0, "seconds": 10.0}
    newer = older | {"waiting_share": 0.25, "exchange_share": 0.125, "validation_seconds": 2.0}

    shared, whole = (report(with_provenance(model, history=[row])) for row in (newer, older))

    uses = "50.0% computing, 20.0% validating, 20.0% waiting for data, 10.0% exchanging updates."
    assert f"took 10.00 s: {uses}" in " ".join(shared.split())
    assert "took 10.00 s." in whole


def test_a_leaderboard_shows_failed_trials_with_their_reasons(model):
    names = ("trial", "settings", "score", "epochs", "seconds", "state", "reason")
    trials = [(2, "a < b", 0.25, 3, 1.5, "done", ""), (1, "", None, 0, 0.5, "failed", "<i>why")]
    trial_store = [dict(zip(names, trial, strict=True)) for trial in trials]

    _, done, failed = Page(report(with_provenance(model, leaderboard=trial_store))).rows[
        "Leaderboard"
    ]

    assert done == ["2", "a < b", "0.2500", "3", "1.500", "done"]
    assert failed[-1] == "failed<i>why"


def test_a_model_without_history_or_rows_shows_its_layers(model):
    shown = Page(report(with_provenance(model, history=[])))

    assert list(shown.rows) == ["Layers"]
    assert shown.rows["Layers"][-1][2:] == ["Dense", "4", str(8 * 4 + 4)]


def test_an_ensemble_is_judged_by_the_fields_of_all_its_members():
    members = [trained(TABLE, target="kind", features=name) for name in ("hint", "noise")]

    rises = Page(report(ensemble(members), TABLE)).rows["Which fields matter"]

    assert [row[0] for row in rises] == ["hint", "noise"]


def test_very_many_fields_are_shuffled_with_their_neighbours(model, monkeypatch):
    monkeypatch.setattr(importance, "_PASSES", 2)

    rises = Page(report(model, TABLE)).rows["Which fields matter"]

    assert [row[0] for row in rises] == [f"noise to {MARKUP}", "hint to note"]


def test_rows_without_the_target_are_refused(model):
    with pytest.raises(DataError, match='"kind"'):
        report(model, {name: TABLE[name] for name in TABLE if name != "kind"})


def test_the_command_writes_the_same_figures(model, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "churn.model").write_bytes(to_bytes(model))
    pd.DataFrame(TABLE).to_csv("held_out.csv", index=False)

    assert main(["report", "churn.model", "held_out.csv", "--out", "churn.html"]) == 0
    assert Page((tmp_path / "churn.html").read_text("utf-8")).rows == Page(text).rows
