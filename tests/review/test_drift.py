"""Drift names a planted change and nothing else, in a field of any role."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.errors import DataError, ModelError
from hpcc_dl.inference.scorer import Scorer, with_threshold
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.models.combining import average, ensemble
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.review.drift.detection import Drift, why_not
from making import fit, mlp, own, records, score
from picture_files import saved
from processes import together

WORDS = np.array([f"w{n}" for n in range(3_000)])
DAY = np.datetime64("2023-01-01")


def zipf(random, size, most):
    shares = 1 / np.arange(1, most + 1)
    return random.choice(most, size, p=shares / shares.sum())


def customers(rows, seed, first_id=1):
    """Only `income` bears on the target."""
    random = np.random.default_rng(seed)
    income, lengths = random.normal(50, 10, rows), random.integers(4, 12, rows)
    texts = np.split(WORDS[zipf(random, lengths.sum(), 3_000)], lengths.cumsum()[:-1])
    return {
        "id": np.arange(rows) + first_id,
        "income": income,
        "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
        "debt": np.where(random.random(rows) < 0.7, 0, random.lognormal(5, 2, rows)),
        "is_new": random.random(rows) < 0.02,
        "always": np.full(rows, 7.5),
        "plan": random.choice(["basic", "plus", "pro"], rows, p=[0.6, 0.3, 0.1]),
        "town": [f"t{n}" for n in zipf(random, rows, 400)],
        "joined": DAY + random.integers(0, 700, rows),
        "note": [" ".join(words) for words in texts],
        "tags": [list(random.choice(list("abcdef"), n - 4)) for n in lengths],
        "point": list(random.normal(size=(rows, 8))),
        "visits": [[{"spent": x} for x in random.normal(20, 5, n % 4)] for n in lengths],
        "left": income + random.normal(0, 10, rows) > 55,
    }


def drift_of(model, columns, chunk_rows=None):
    return Drift(model, Scorer(model, EvaluateOptions())).of(records(columns, chunk_rows))


def rows_of(model, columns):
    found = drift_of(model, columns).result()
    return {row["field"]: row for row in [*found["fields"], found["prediction"]]}


def alarms(model, columns):
    return {field for field, row in rows_of(model, columns).items() if row["drifted"]}


@pytest.fixture(scope="module")
def model():
    data = records(customers(3_000, seed=0), target="left", roles="town: category")
    return from_bytes(to_bytes(fit(data, mlp(8), epochs=3, learning_rate=0.02)))


@pytest.fixture(scope="module")
def later():
    columns = customers(1_500, seed=1, first_id=3_001)
    del columns["left"]
    return columns


@pytest.mark.parametrize("rows", [1, 7, 100, 1_500])
def test_rows_like_training_s_raise_no_alarm(model, later, rows):
    assert alarms(model, pa.table(later)[:rows]) == set()


def test_nor_do_the_training_rows_themselves(model):
    assert alarms(model, customers(3_000, seed=0)) == set()


def some(values, share, other):
    return [other if n % 100 < 100 * share else value for n, value in enumerate(values)]


PLANTED = [
    ("age", lambda v: v + 12, "distribution"),
    ("age", lambda v: some(v, 0.2, np.nan), "missing"),
    ("age", lambda v: np.nan_to_num(v), "missing"),
    ("age", lambda v: some(v, 0.04, 999.0), "out of range"),
    ("age", lambda v: some(v, 0.04, np.inf), "out of range"),
    ("debt", lambda v: v * 100, "distribution"),
    ("is_new", lambda v: some(v, 0.15, True), "distribution"),
    ("always", lambda v: v + 1, "out of range"),
    ("plan", lambda v: some(v, 0.3, "pro"), "distribution"),
    ("plan", lambda v: some(v, 0.04, "gold"), "unseen"),
    ("plan", lambda v: ["gold"] * len(v), "unseen"),
    ("town", lambda v: [f"new {town}" for town in v], "unseen"),
    ("town", lambda v: some(v, 0.2, "t17"), "distribution"),
    ("joined", lambda v: v - 365, "out of range"),
    ("note", lambda v: [text.replace("w", "v") for text in v], "unseen"),
    ("note", lambda v: [f"{text} {text}" for text in v], "lengths"),
    ("tags", lambda v: [["a"] * len(tags) for tags in v], "tokens"),
    ("point", lambda v: list(v + np.eye(8)[2] * 0.7), "place 3"),
    ("visits", lambda v: [visits * 2 for visits in v], "lengths"),
]


@pytest.mark.parametrize(("field", "change", "word"), PLANTED)
def test_a_planted_change_is_named_and_no_other_field(model, later, field, change, word):
    rows = rows_of(model, later | {field: change(later[field])})

    assert {name for name, row in rows.items() if row["drifted"]} - {"(prediction)"} == {field}
    assert word in rows[field]["note"]


def test_a_child_dataset_s_field_is_named_by_itself(model, later):
    visits = [[{"spent": one["spent"] + 5} for one in own] for own in later["visits"]]

    assert alarms(model, later | {"visits": visits}) - {"(prediction)"} == {"visits.spent"}


def test_the_prediction_drifts_with_the_field_that_it_rests_on(model, later):
    assert alarms(model, later | {"income": later["income"] + 10}) == {"income", "(prediction)"}


def test_a_field_that_is_empty_or_gone_is_reported_and_not_refused(model, later):
    table = pa.table(later)[:200]
    for place, field in enumerate(table.schema):
        emptied = table.set_column(place, field.name, pa.nulls(len(table), field.type))
        for changed in (emptied, table.drop_columns(field.name)):
            rows = rows_of(model, changed)
            assert (rows[field.name]["drifted"], rows[field.name]["missing_share"]) == (True, 1)
        assert "lack" in rows[field.name]["note"]


@pytest.mark.parametrize("field", ["income", "plan", "note", "visits"])
def test_a_field_of_another_shape_is_refused_by_its_name(model, later, field):
    with pytest.raises(DataError, match=f'^Field "{field}": .* received a set of number'):
        drift_of(model, later | {field: later["point"]})


def test_records_with_none_of_the_fields_or_no_rows_are_refused(model, later):
    with pytest.raises(DataError, match='needs the field "id"'):
        drift_of(model, {"other": [1.0]})
    with pytest.raises(DataError, match="no rows"):
        drift_of(model, pa.table(later)[:0]).result()


@pytest.mark.parametrize(("days", "beyond"), [(100, 0.12), (2_000, 1)])
def test_a_date_that_moves_on_is_shown_but_raises_no_alarm(model, later, days, beyond):
    row = rows_of(model, later | {"joined": later["joined"] + days})["joined"]

    assert not row["drifted"]
    assert "moved on" in row["note"]
    assert row["out_of_range_share"] == pytest.approx(beyond, abs=0.03)


def test_a_date_that_grows_later_inside_training_s_range_raises_one(model, later):
    days = (later["joined"] - DAY).astype(int)
    younger, narrower, last_week = (DAY + own for own in (350 + days // 2, 180 + days // 2, 695))

    for joined, has_drifted in ((younger, True), (narrower, True), (last_week + days % 7, False)):
        assert rows_of(model, later | {"joined": joined})["joined"]["drifted"] == has_drifted


def test_the_figures_are_those_of_arithmetic(model, later):
    then, now = customers(3_000, seed=0), later["income"] + 4
    deciles = np.array(next(one for one in model.summaries if one["field"] == "income")["edges"])
    shares = np.bincount(deciles.searchsorted(now)) / len(now)
    changed = {"income": now, "plan": some(later["plan"], 0.2, "gold")}

    rows = rows_of(model, later | changed | {"debt": some(later["debt"], 0.1, -5.0)})

    index = (shares - 0.1) @ np.log(shares / 0.1)
    assert np.bincount(deciles.searchsorted(then["income"])).tolist() == [300] * 10
    assert rows["income"]["stability_index"] == pytest.approx(index)
    assert rows["age"]["missing_share"] == np.isnan(later["age"]).mean()
    assert rows["age"]["training_missing_share"] == np.isnan(then["age"]).mean()
    assert (rows["plan"]["unseen_share"], rows["plan"]["training_unseen_share"]) == (0.2, 0)
    assert rows["debt"]["out_of_range_share"] == pytest.approx(0.1, abs=0.003)


def test_merged_shares_of_the_rows_give_the_result_of_them_all(model, later):
    chunks, scorer = list(records(later, 400).chunks), Scorer(model, EvaluateOptions())
    merged = Drift(model, scorer)
    for chunk in reversed(chunks):
        (part := Drift(model, scorer)).add(chunk)
        merged.merge(part.to_arrays())

    assert merged.result() == drift_of(model, later).result()


def test_the_summaries_hold_no_row_s_own_value(model):
    text, columns = json.dumps(model.summaries), customers(3_000, seed=0)
    stored = {x for one in model.summaries for x in one["edges"] + one["bounds"]}

    assert not stored & {*columns["income"], *columns["debt"][columns["debt"] > 0], 3_000}
    assert not any(word in text for word in ("basic", "t1", "w1"))
    assert len(text) < 20_000


def test_nor_do_those_of_a_field_that_few_rows_fill():
    amounts = np.array([41_234.56, 52_876.11, 53_002.48, 67_319.05, 88_450.73])
    columns = {
        "bonus": np.r_[amounts, np.full(35, np.nan)],
        "debt": np.r_[amounts, np.zeros(35)],
        "y": np.arange(40) % 2 == 0,
    }

    bonus, debt, *_ = fit(records(columns, target="y"), mlp(2), epochs=1).summaries

    assert (bonus["edges"], bonus["bounds"]) == ([], [])
    assert (debt["edges"], debt["bounds"]) == ([20_000], [0, 54_000])


def test_two_workers_store_the_summaries_and_the_fingerprint_of_one():
    random = np.random.default_rng(0)
    x = random.normal(size=14_000)
    columns = {"x": x, "kind": [f"k{n}" for n in zipf(random, len(x), 300)], "y": x > 0}

    def work(world, log):
        data = own(records(columns, 1_000 + 500 * world.size, target="y"), world)
        options = FitOptions(epochs=1, batch_size=2_048, workers=world.size)
        if trained := fit_job.fit(mlp(2), data, options, log, world=world):
            fields = [one for one in trained.summaries if one["role"] != "prediction"]
            return fields, trained.provenance.rows, trained.provenance.fingerprint
        return None

    (alone,), (first, _) = together(1, work), together(2, work)

    assert first == alone
    assert alone[1] == 14_000
    assert sum(alone[0][0]["counts"]) == pytest.approx(10_000, abs=200)


def test_darker_pictures_drift_and_others_do_not():
    def pictures(rows, seed, top=255):
        files, random = [], np.random.default_rng(seed)
        for level in random.integers(60, top, rows):
            pixels = random.integers(0, level, (8, 8), np.uint8)
            files.append(saved(Image.fromarray(pixels)))
        return {"photo": files, "y": random.random(rows) < 0.5}

    trained = fit(records(pictures(200, 0), target="y"), mlp(2), epochs=1)
    broken = {"photo": some(pictures(100, 1)["photo"], 0.5, b"no picture")}

    assert alarms(trained, pictures(300, 1)) == set()
    assert "photo" in alarms(trained, pictures(100, 1, top=120))
    assert rows_of(trained, broken)["photo"]["out_of_range_share"] == pytest.approx(0.5, abs=0.05)


def noise(rows, seed, shift=0.0):
    random = np.random.default_rng(seed)
    return {f"x{n}": random.normal(shift * (n == 0), 1, rows) for n in range(30)} | {
        "y": random.random(rows) < 0.5
    }


def test_an_overfitted_model_s_predictions_for_new_rows_raise_no_alarm():
    data = records(noise(600, 0), target="y")
    trained = fit(data, mlp(64), epochs=40, learning_rate=0.02, validation_share=0.4)
    sure = [score(trained, noise(600, seed)).answers.confidence.mean() for seed in (0, 1)]

    assert sure[0] > sure[1] + 0.03
    for rows in (rows_of(trained, noise(5_000, 1)), rows_of(trained, noise(600, 0))):
        assert not any(row["drifted"] for row in rows.values())
        assert rows["(prediction)"]["stability_index"] < 0.1


@pytest.fixture(scope="module")
def start():
    return fit(records(noise(300, 0), target="y"), mlp(2), epochs=1)


def further(start, columns, **options):
    return fit(records(columns, target="y"), start_from=start, epochs=1, **options)


def test_a_model_that_is_trained_further_compares_with_its_latest_rows(start):
    moved = further(start, noise(300, 1, shift=3))

    assert alarms(moved, noise(300, 2, shift=3)) == set()
    assert "x0" in alarms(moved, noise(300, 2))


def test_combined_models_keep_the_summaries_that_still_hold(start):
    same = [further(start, noise(300, 1), seed=seed) for seed in (1, 2)]
    apart = [same[0], further(start, noise(300, 2))]
    shifted = noise(300, 3, shift=3)

    assert with_threshold(start, 0.1).summaries == start.summaries
    assert rows_of(ensemble(same), shifted)["x0"] == rows_of(same[0], shifted)["x0"]
    assert "first network" in rows_of(ensemble(same), shifted)["(prediction)"]["note"]
    assert alarms(average(same), shifted) == {"x0"}
    assert rows_of(average(same), shifted)["(prediction)"]["stability_index"] is None
    for combined in (
        ensemble(apart),
        average(apart),
        ensemble([start, replace(start, summaries=[])]),
    ):
        assert "different rows, or have none" in why_not(combined)


def test_without_validation_rows_only_the_fields_are_compared(start):
    rows = rows_of(further(start, noise(300, 1), validation_share=0), noise(300, 2, shift=3))

    assert rows["x0"]["drifted"]
    assert "no validation rows" in rows["(prediction)"]["note"]


def test_validation_rows_that_the_starting_model_knew_are_no_reference(start):
    same_split, other_split = (further(start, noise(300, 0), seed=seed) for seed in (0, 1))

    assert rows_of(same_split, noise(300, 2))["(prediction)"]["stability_index"] is not None
    for known in (other_split, further(start, noise(300, 0) | {"added": [""] * 300}, seed=1)):
        assert "new to it" in rows_of(known, noise(300, 2))["(prediction)"]["note"]


def test_of_several_targets_the_one_whose_predictions_moved_is_named():
    def table(seed, shift=0.0):
        a, b = np.random.default_rng(seed).normal(size=(2, 2_000))
        return {"a": a, "b": b + shift, "left": a > 0, "spent": 3 * b}

    trained = fit(records(table(0), target="left, spent"), mlp(8), epochs=4, learning_rate=0.02)
    note = rows_of(trained, table(1, shift=1))["(prediction)"]["note"]

    assert alarms(trained, table(1)) == set()
    assert "values of spent" in note
    assert "left" not in note


def test_a_released_model_says_that_it_has_no_summaries():
    released = from_bytes((Path(__file__).parents[1] / "fixtures/model-1.model").read_bytes())

    with pytest.raises(ModelError, match=r"no summaries .* an earlier release"):
        drift_of(released, {"size": [1]})
