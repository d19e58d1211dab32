"""Finding candidates, and linking by them."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest

import people
from hpcc_dl.cluster import spawn
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, ModelError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import blocking, hits
from hpcc_dl.matching.linking import Linker
from hpcc_dl.matching.settings import LinkOptions, NearestOptions
from hpcc_dl.matching.terms import ROW_BITS, ROW_MASK, terms_of
from hpcc_dl.matching.vectors import Vectoriser
from making import Log, fit, mlp, own, records, score
from processes import together

RIGHT = people.people(2_000)
LEFT = people.mistyped(RIGHT)


@pytest.fixture(scope="module")
def model():
    return fit(records(people.labelled(300), target="match", pairs="left_, right_"), epochs=3)


def first(rows, count):
    return pa.table(rows)[:count]


def named(names):
    return {name: [""] * len(names) for name in people.FIELDS} | {"family": names}


def candidates(model, left, right, world=None, **options):
    def chunks(rows):
        return None if rows is None else list(own(records(rows, 300), world).chunks)[::-1]

    with spawn.connected(world, FitOptions(device="cpu"), Log()) as comm:
        found = Linker(model).candidates(chunks(left), chunks(right), LinkOptions(**options), comm)
        return hits.joined(found)


def link(model, left, right, **given):
    options = LinkOptions(**given)
    sides = [None if rows is None else list(records(rows).chunks) for rows in (left, right)]
    scorer, some = Scorer(model, options), candidates(model, left, right, **given)
    return {
        pair: value
        for found, values in Linker(model).matches(scorer, some, *sides)
        for pair, value in zip(found[["query", "candidate"]].tolist(), values, strict=True)
    }


def test_terms_are_words_their_pairs_and_four_characters_in_any_field():
    terms = terms_of([pa.array(["ab-cd", "", "cd", "東京都庁"]), pa.array(["e", " ", "ab", ""])])

    by_row = [set(terms[terms & ROW_MASK == row] >> ROW_BITS) for row in range(4)]

    # The first has three words, three pairs, the whole, abcd and bcde. It shares ab, cd and their
    # pair. In the last, each character is a word, and the four are also the whole and a run.
    assert list(map(len, by_row)) == [9, 0, 4, 4 + 6 + 2]
    assert len(by_row[0] & by_row[2]) == 3


def test_a_mistyped_record_has_its_original_among_ten_candidates(model):
    found = candidates(model, LEFT, RIGHT)

    assert np.bincount(found["query"]).max() == 10
    assert (found["query"] == found["candidate"]).sum() > 0.99 * 2_000


@pytest.mark.parametrize(("left", "right"), [(500, 900), (30, 900), (500, 30), (None, 900)])
def test_two_workers_find_the_candidates_of_one(model, left, right):
    sides = left and first(LEFT, left), first(RIGHT, right)

    both = together(2, lambda world, _: candidates(model, *sides, world))

    alone = candidates(model, *sides)
    assert len(alone) > 100
    assert hits.best(hits.joined(both), 10).tolist() == hits.best(alone, 10).tolist()


def test_link_gives_the_pairs_that_reach_the_threshold_with_the_values_of_score(model):
    left, right = first(LEFT, 400), first(RIGHT, 400)

    found, every = link(model, left, right), link(model, left, right, threshold=0, candidates=3)

    true = sum(one == other for one, other in found)
    assert true > 0.9 * max(400, len(found))
    assert min(found.values()) >= Scorer(model, LinkOptions()).task.threshold
    assert 400 * 2.5 < len(every) <= 400 * 3
    pairs = people.paired(left, right, *(np.array(list(every)).T - 1))
    columns = pa.table(pairs).to_pydict()
    assert list(every.values()) == pytest.approx(score(model, columns).answers.value, abs=1e-5)


def test_a_file_with_itself_gives_each_pair_once_and_no_record_with_itself(model):
    rows = pa.table(RIGHT).take([0, 1, 0, 2, 0, 1])

    assert list(link(model, None, rows)) == [(1, 3), (1, 5), (2, 6), (3, 5)]
    assert link(model, None, rows[:1]) == {}


def test_thousands_of_copies_are_all_linked_with_the_same_few(model):
    rows = pa.table(RIGHT).take([7] * 12_000)

    found = candidates(model, rows[:50], rows, candidates=2)

    one, other = np.unique(found["candidate"])
    assert found["candidate"].tolist() == [one, other] * 50


@pytest.fixture
def few_are_common(monkeypatch):
    monkeypatch.setattr(blocking, "_MOST_BUDGET", 20)


def test_a_record_of_common_words_finds_its_copy(model, few_are_common):
    words = ([f"{start}{end}x" for end in "abcd"] for start in ("ko", "mu", "ni", "ra", "te"))
    rows = named(list(map(" ".join, product(*words))))

    found = candidates(model, rows, rows, candidates=1)

    assert sorted(found[["query", "candidate"]].tolist()) == [(n, n) for n in range(1, 1_025)]


def test_two_workers_agree_where_every_term_is_common(model, few_are_common):
    sides = named(["smith"]), named([f"smith {name}" for name in RIGHT["family"]])

    both = together(2, lambda world, _: candidates(model, *sides, world))

    alone = candidates(model, *sides)
    assert len(alone) == 10
    assert hits.best(hits.joined(both), 10).tolist() == alone.tolist()


def test_short_names_are_found_in_any_script(model):
    right = named(["王小明", "李秀英", "김민준", "Παπαδόπουλος", "محمد الأحمد", "शर्मा राहुल"])
    left = named(["王 小朋", "李秀瑛", "김민춘", "ΠΑΠΑΔΟΠΟΥΛΟΣ", "محمد الاحمد", "राहुल शरमा"])

    found = candidates(model, left, right, candidates=1)

    assert found[["query", "candidate"]].tolist() == [(row, row) for row in range(1, 7)]


@pytest.mark.parametrize(("left", "right"), [(0, 5), (5, 0), (0, 0), (None, 0)])
def test_a_side_with_no_rows_gives_no_pairs(model, left, right):
    assert link(model, None if left is None else first(LEFT, left), first(RIGHT, right)) == {}


def test_blank_records_match_nothing(model):
    blanks = {name: ["", None] for name in people.FIELDS}
    rows = {name: [*blanks[name], RIGHT[name][0]] for name in people.FIELDS}

    assert list(link(model, rows, rows, threshold=0)) == [(3, 3)]
    assert link(model, blanks, blanks, threshold=0) == {}


def test_fields_may_have_their_prefix_any_case_and_another_type(model):
    right = first(RIGHT, 50).to_pydict()
    spelt = {f"LEFT_{name}": values for name, values in right.items()}
    spelt["LEFT_born"] = list(map(int, right["born"]))

    assert link(model, spelt, right) == link(model, right, right)


def test_a_field_that_only_one_side_has_comes_from_that_side():
    pairs = people.labelled(60)
    pairs["right_trust"] = np.arange(len(pairs["match"])) % 2 * 1.0
    pairs["match"] = pairs["match"] * pairs["right_trust"].astype(int)
    model = fit(records(pairs, target="match", pairs="left_, right_"), epochs=1)
    left, trust = first(RIGHT, 4), [1.0, 0.0, 0.0, 1.0]
    same = pa.table(people.paired(left, left, [0, 1, 2, 3], [0, 1, 2, 3])).to_pydict()

    found = link(model, left, left.append_column("trust", [trust]), threshold=0, candidates=1)

    own, other = (score(model, same | {"right_trust": t}).answers.value for t in (trust, [0.0] * 4))
    assert list(found.values()) == pytest.approx(own, rel=1e-6) != other.tolist()
    with pytest.raises(DataError, match='needs the field "trust", which the right records lack'):
        link(model, left, left)
    with pytest.raises(DataError, match='In the right records: Field "right_trust", row 3'):
        link(model, left, left.append_column("trust", [[1.0, 0.0, np.inf, 1.0]]))


def test_a_file_whose_dates_are_not_dates_is_refused_unless_that_is_allowed(model):
    right = first(RIGHT, 50).to_pydict()
    serials = right | {"born": list(range(32_975, 33_025))}

    with pytest.raises(DataError, match=r'Field "left_born": .* 100% are unlike'):
        link(model, serials, right)
    assert (1, 1) in link(model, serials, right, threshold=0, allow_unseen="left_born")


def test_a_model_that_pairs_only_vectors_is_refused_only_when_it_is_to_link():
    vectors = np.random.default_rng(0).normal(size=(40, 3)).tolist()
    rows = {"left_v": vectors, "right_v": vectors[:20] * 2, "match": [1] * 20 + [0] * 20}
    model = fit(records(rows, target="match", pairs="left_, right_"), epochs=1)

    assert Linker(model).sources == {"left_v": (0, "v"), "right_v": (1, "v")}
    with pytest.raises(ModelError, match="pairs only vectors: use nearest"):
        candidates(model, {"v": vectors}, {"v": vectors})


def test_each_kind_of_model_is_refused_for_the_others_work(model):
    single = fit(records({"x": [0.5, 1.5] * 10, "y": [0, 1] * 10}, target="y"), mlp(2), epochs=1)

    with pytest.raises(ModelError, match="Expected a model of pairs"):
        Linker(single)
    with pytest.raises(ModelError, match=r"received one of pairs. Use link"):
        Vectoriser(Scorer(model, NearestOptions()), NearestOptions(), has_defaults=False)
