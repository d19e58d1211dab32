"""model.link on each engine, and the example that groups its pairs into entities."""

from collections import defaultdict
from itertools import combinations

import pytest

from ecl.harness.workunits import CHECKOUT

EXAMPLE = (CHECKOUT / "examples/entities.ecl").read_text()
TRAINING = EXAMPLE.partition("// 2.")[0]
SAVED = EXAMPLE.partition("// 1.")[0] + "trained := model.load('~models::people');\n"


def pairs_within(rows, field):
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row["id"])
    return {pair for ids in groups.values() for pair in combinations(sorted(ids), 2)}


@pytest.fixture(scope="module")
def saved(site):
    site.run(TRAINING + "model.save(trained, '~models::people');")
    return site


def test_the_example_groups_each_persons_records_on_thor(site):
    workunit = site.run(CHECKOUT / "examples/entities.ecl")

    entities = workunit["entities"]
    found, true = pairs_within(entities, "entity"), pairs_within(entities, "person")
    assert sorted(row["id"] for row in entities) == list(range(1, 901))
    assert len(found & true) > 0.95 * max(len(found), len(true))
    assert workunit.trainings == 1


def test_every_engine_gives_the_same_links_with_the_values_of_score(saved):
    program = f"""{SAVED}
        links := model.link(trained, people(id % 3 = 0, id <= 600), people(id % 3 = 1));
        sideRec := {{STRING name, STRING street, UNSIGNED4 born}};
        again := PROJECT(links, TRANSFORM({{sideRec a, sideRec b, REAL8 linked}},
            SELF.a := ROW({{LEFT.left_name, LEFT.left_street, LEFT.left_born}}, sideRec),
            SELF.b := ROW({{LEFT.right_name, LEFT.right_street, LEFT.right_born}}, sideRec),
            SELF.linked := LEFT.value));
        OUTPUT(TABLE(links, {{left_id, right_id}}), NAMED('links'), ALL);
        OUTPUT(MAX(model.score(trained, again), ABS(value - linked)), NAMED('gap'));
    """

    thor, *others = (saved.run(program, target) for target in ("thor", "hthor", "roxie"))

    found = [(row["left_id"], row["right_id"]) for row in thor["links"]]
    assert found == sorted(found)
    assert sum(one - other == 2 for one, other in found) > 0.97 * max(200, len(found))
    assert [other["links"] for other in others] == [thor["links"]] * 2
    assert thor["gap"] < 1e-5


def test_thor_copes_with_one_file_few_rows_and_no_rows(saved):
    workunit = saved.run(f"""{SAVED}
        copies := DATASET(3, TRANSFORM(personRec, SELF.id := COUNTER, SELF := ROW(generated(1)))) +
                  DATASET([{{4, '', '', 0, 0}}, {{5, '', '', 0, 0}}], personRec);
        numbered := SORT(DISTRIBUTE(copies, 0), id, LOCAL);
        OUTPUT(TABLE(model.link(trained, numbered, numbered), {{left_id, right_id}}), NAMED('alone'));
        OUTPUT(COUNT(model.link(trained, people(id <= 70), people, candidates := 2, threshold := 0)), NAMED('all'));
        OUTPUT(COUNT(model.link(trained, people(id = 0), people)), NAMED('no_left'));
        OUTPUT(COUNT(model.link(trained, people, people(id = 0))), NAMED('no_right'));
    """)

    assert [tuple(row.values()) for row in workunit["alone"]] == [(1, 2), (1, 3), (2, 3)]
    assert [workunit[name] for name in ("all", "no_left", "no_right")] == [140, 0, 0]


def test_a_file_that_comes_in_another_order_each_time_is_linked_with_itself(saved):
    """As one may after any DISTRIBUTE or JOIN."""
    workunit = saved.run(f"""{SAVED}
        shuffled := SORT(DISTRIBUTE(people, RANDOM()), RANDOM(), LOCAL);
        OUTPUT(TABLE(model.link(trained, shuffled), {{left_id, right_id}}), NAMED('links'), ALL);
    """)

    found = [tuple(sorted(row.values())) for row in workunit["links"]]
    true = pairs_within([{"id": id, "person": (id - 1) // 3} for id in range(1, 901)], "person")
    assert len(found) == len(set(found))
    assert len(set(found) & true) > 0.9 * max(len(found), len(true))


def test_a_missing_field_fails_the_workunit_with_its_name_and_leaves_thor_running(saved):
    workunit = saved.attempt(
        f"{SAVED} OUTPUT(model.link(trained, people, TABLE(people, {{name}})));"
    )

    assert 'needs the field "street", which the right records lack' in workunit.error
    assert saved.run(f"{SAVED} OUTPUT(COUNT(NOFOLD(people)), NAMED('rows'));")["rows"] == 900


def test_a_field_of_one_side_whose_values_are_all_new_fails_unless_it_is_allowed(site):
    """It fails while the pairs are scored, which must leave Thor running too."""
    program = f"""{TRAINING}
        sourced := TABLE(labelled, {{labelled, STRING source := IF(a.born % 2 = 0, 'web', 'post')}});
        other := model.fit(model.init(), Datasets.pairs(sourced, 'same', 'a.', 'b.'), epochs := 1);
        STRING allowed := '' : STORED('allowed');
        phoned := TABLE(people, {{people, STRING source := 'phone'}});
        links := model.link(other, phoned, people, 1, 0, allowUnseen := allowed);
        OUTPUT(COUNT(links), NAMED('links'));
    """

    assert "pass allowUnseen := 'source'" in site.attempt(program).error
    assert site.run(program, allowed="source")["links"] == 900
