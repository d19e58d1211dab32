"""A model of pairs, through each job that takes one."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score

from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.errors import DataError, ModelError, OptionError
from hpcc_dl.exchange.exporting import export
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.jobs.cross_validate import FoldOptions, cross_validate
from hpcc_dl.jobs.search import search
from hpcc_dl.models.model import from_bytes, to_bytes
from hpcc_dl.records.source import Chunk
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Space
from jobs.pairs import FIELDS, people, swapped
from making import Log, evaluate, fit, mlp, own, records, score
from processes import together
from reporting import Page, report

SELECTION = {"target": "match", "pairs": "left_,right_"}
UNSEEN = people(500, seed=1)
ONE = dict(zip(FIELDS, ["Kalomi", "Tuvesa", "12 Rinobu Road", "04821", "1981-03-27"], strict=True))
OTHER = dict(zip(FIELDS, ["Hegu", "Zodapi", "87 Fema Street", "93706", "1954-11-02"], strict=True))


def labelled(rows=600, seed=0, **more):
    return records(people(rows, seed) | more, **SELECTION)


def pairs_of(*rows):
    return {
        f"{prefix}_{field}": [row[side].get(field) for row in rows]
        for side, prefix in enumerate(("left", "right"))
        for field in FIELDS
    }


def threshold(model):
    return model.member.preprocessing.task.threshold


@pytest.fixture(scope="module")
def model():
    return fit(labelled(1_500), epochs=6)


def test_it_matches_new_people_with_typing_errors(model):
    found = evaluate(model, records(UNSEEN, target="match"))

    assert found["f1"] > 0.93
    assert found["f1"] == pytest.approx(
        f1_score(UNSEEN["match"], score(model, UNSEEN).answers.value >= threshold(model))
    )


def test_swapping_the_sides_or_saving_changes_no_digit(model):
    values = list(score(model, UNSEEN).answers.value)

    assert list(score(model, swapped(UNSEEN)).answers.value) == values
    assert list(score(from_bytes(to_bytes(model)), UNSEEN).answers.value) == values


def test_a_side_that_holds_nothing_or_little_is_no_match(model):
    blank = dict.fromkeys(FIELDS, " ")
    rows = pairs_of((ONE, ONE), (ONE, {}), ({}, ONE), ({}, {}), (blank, blank), (ONE, OTHER))

    assert score(model, rows).answers.prediction == ["true"] + ["false"] * 5
    assert score(model, pairs_of(({}, {}))).answers.prediction == ["false"]


def test_absence_that_training_never_met_is_not_agreement():
    model = fit(records(people(600, errors=0), **SELECTION), epochs=5)
    given = {"given": "Kalomi"}

    found = score(model, pairs_of((ONE, ONE), (ONE, given), (given, given))).answers

    assert found.prediction == ["true", "false", "false"]


def test_explain_says_which_fields_agreed(model):
    rows = pairs_of((ONE, ONE), (ONE, OTHER), (ONE, ONE | {"given": "Hegu", "born": "1954-11-02"}))
    explainer = Explainer(Scorer(model, EvaluateOptions()))

    found = explainer.explain(Chunk.at(1, pa.record_batch(rows)))

    assert explainer.fields == FIELDS
    assert np.sign(found.effects).tolist() == [[1] * 5, [-1] * 5, [-1, 1, 1, 1, -1]]
    assert found.baselines + found.effects.sum(1) == pytest.approx(
        found.scored.answers.value, abs=1e-4
    )


@pytest.mark.long
def test_a_field_that_only_one_side_has_is_used_as_it_is():
    def rows(seed):
        columns, is_closed = people(1_000, seed), np.arange(1_000) % 2 == 0
        more = {"left_closed": is_closed, "match": np.asarray(columns["match"]) & ~is_closed}
        return records(columns | more, **SELECTION)

    model = fit(rows(0), validation_share=0.1)

    assert evaluate(model, rows(1))["f1"] > 0.8  # without that field, 2 / 3 at best


def test_only_a_field_that_one_side_has_is_refused_for_its_unseen_values():
    model = fit(labelled(200, left_source=["web", "shop"] * 100), mlp(4), epochs=1)
    new = records(UNSEEN | {"left_source": ["post"] * 500}, target="match")

    assert model.member.preprocessing.coverage.settled == ["left_source"]
    with pytest.raises(DataError, match='"left_source": expected values like those in training'):
        evaluate(model, new)


def test_dates_in_a_form_that_cannot_be_read_are_not_all_taken_as_mistyped(model):
    serials = records(UNSEEN | {"right_born": np.arange(25_000, 40_000, 30)}, target="match")

    with pytest.raises(DataError, match='"right_born": expected values like those in training'):
        evaluate(model, serials)


def test_the_threshold_is_the_validation_rows_choice_unless_it_is_given():
    """These rows call many more pairs a match than training does."""
    columns = people(300, seed=2)
    same_family = np.asarray(columns["left_family"]) == np.asarray(columns["right_family"])
    lenient = columns | {"match": np.asarray(columns["match"]) | same_family}

    def chosen(**options):
        return threshold(fit(labelled(300), mlp(8), records(lenient, **SELECTION), **options))

    assert chosen(epochs=3) < 0.3
    assert chosen(epochs=1, threshold=0.8) == 0.8


@pytest.mark.long
def test_training_again_with_the_validation_rows_keeps_their_threshold():
    pairs = people(900)  # of whose matches only a third are labelled so, which lowers the best
    pairs["match"] = [bool(match) and n % 3 == 0 for n, match in enumerate(pairs["match"])]

    model = fit(records(pairs, **SELECTION), patience=1)

    assert model.provenance.refitted
    assert threshold(model) < 0.4


@pytest.mark.long
def test_the_report_ranks_whole_fields_and_drift_watches_each_side(model):
    later = UNSEEN | {"right_born": ["2020-01-01"] * 500}

    page = Page(report(model, later, target="match"))

    ranked = next(rows for heading, rows in page.rows.items() if "ields" in heading)
    assert set(FIELDS) <= {row[0] for row in ranked}
    assert [warning for warning in page.warnings if "right_born" in warning]


def test_it_trains_further_and_reads_new_unknown_values(model):
    data = records(people(300, 3), **SELECTION, unknown="left_zip, right_zip: 04821")

    further = fit(data, start_from=model, epochs=1, learning_rate=1e-3)

    marked, blank = score(further, pairs_of((ONE, ONE), (ONE | {"zip": ""},) * 2)).answers.value
    assert marked == blank
    assert evaluate(further, records(UNSEEN, target="match"))["f1"] > 0.9
    assert further.provenance.warnings == []


def test_a_model_of_other_rows_cannot_go_on_with_pairs():
    plain = fit(records(people(60), target="match", features="left_zip"), mlp(2), epochs=1)

    with pytest.raises(OptionError, match="not trained on pairs"):
        fit(labelled(60), start_from=plain)


def test_export_is_refused(model):
    with pytest.raises(ModelError, match="A model of pairs cannot be exported"):
        export(model, ".onnx")


@pytest.mark.long
def test_two_workers_give_the_model_of_one():
    def work(world, log):
        options = FitOptions(epochs=3, workers=world.size)
        model = fit_job.fit(mlp(8, dropout=0), own(labelled(), world), options, log, world=world)
        return model and to_bytes(model)

    one, two = (from_bytes(together(size, work)[0]) for size in (1, 2))

    assert len(two.provenance.workers) == 2
    assert two.member.preprocessing.pairing == one.member.preprocessing.pairing
    assert threshold(two) == pytest.approx(threshold(one), abs=0.02)
    assert score(two, UNSEEN).answers.value == pytest.approx(
        score(one, UNSEEN).answers.value, abs=1e-3
    )


@pytest.mark.long
def test_search_and_cross_validation_take_pairs():
    options = FitOptions(epochs=8, workers=1)
    space = Space.of([{"name": "learningRate", "choices": ["0.01", "1e-7"]}], mlp(16), options)

    best = search(space, SearchOptions(method="grid"), labelled(), Log())
    folds = cross_validate("", labelled(), FoldOptions(folds=2), options, Log())

    assert evaluate(best, records(UNSEEN, target="match"))["f1"] > 0.85
    assert [fold["f1"] > 0.85 for fold in folds] == [True, True]
