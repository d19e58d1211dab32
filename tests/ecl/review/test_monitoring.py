"""model.drift, model.inspect and model.list on each engine."""

import sys
from pathlib import Path

import numpy as np
import pytest

from hpcc_dl.models.model import to_bytes
from making import fit, mlp, records

COMMAND = Path(sys.executable).with_name("hpcc-dl")
FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = """
IMPORT model, Datasets FROM DeepLearning.ECL;
IMPORT Std;
layout := {UNSIGNED4 id, REAL8 size, REAL8 noise, STRING plan, UNSIGNED4 joined, BOOLEAN isLarge};
made(UNSIGNED start, UNSIGNED n) := DATASET(n, TRANSFORM(layout,
    draw(UNSIGNED k) := HASHMD5(start + COUNTER, k);
    share(UNSIGNED k) := TRANSFER(draw(k), UNSIGNED4) / 4294967296;
    SELF.id := start + COUNTER, SELF.size := share(1), SELF.noise := share(2),
    SELF.plan := IF(share(3) < 0.7, 'basic', 'plus'),
    SELF.joined := Std.Date.AdjustDate(20200101, 0, 0, (start + COUNTER) DIV 4),
    SELF.isLarge := share(1) + share(4) > 1));
"""
# What the first release's model.save left: a superfile whose subfile has no description.
TRAINING = """
prepared := Datasets.fromRecords(made(0, 1500), 'isLarge', exclude := 'joined');
one := model.fit(model.mlp([4]), prepared, epochs := 30, learningRate := 0.02, workers := 1);
second := model.fit(model.mlp([4]), Datasets.fromRecords(made(0, 1500), 'isLarge'), epochs := 3, learningRate := 0.02, workers := 2);
old := '~watched::old::model_w20240101-120000_1';
SEQUENTIAL(
    model.save(one, '~watched::churn'),
    model.save(second, '~watched::churn'),
    OUTPUT(DATASET('{released}', Datasets.data_types.modelPart, THOR), , old),
    Std.File.CreateSuperFile('~watched::old'), Std.File.AddSuperFile('~watched::old', old),
    Std.File.CreateSuperFile('~watched::alias'), Std.File.AddSuperFile('~watched::alias', old),
    Std.File.CreateSuperFile('~watched::empty'),
    OUTPUT(made(0, 1), , '~watched::rows'),
    OUTPUT([one.version, second.version], NAMED('versions')),
    OUTPUT(second.wuid, NAMED('wuid')),
    OUTPUT(model.list('~Watched::*'), NAMED('models')));
"""
WATCHING = """
trained := model.load('~watched::churn');
later := PROJECT(made(1500, 1000), TRANSFORM(layout - isLarge,
    SELF.plan := IF(COUNTER % 4 = 0, 'gold', LEFT.plan), SELF := LEFT));
OUTPUT(model.drift(trained, later), NAMED('later'));
OUTPUT(model.drift(trained, made(0, 1500)(id % 100 = 0)), NAMED('few'));
facts := model.inspect(trained);
OUTPUT(PROJECT(DATASET(facts), {STRING version, STRING wuid, UTF8 target, UNSIGNED rowCount, STRING fingerprint}), NAMED('facts'));
OUTPUT(PROJECT(facts.fields, TRANSFORM({UTF8 text}, SELF.text := LEFT.field + U8' ' + (UTF8)LEFT.role)), NAMED('fields'));
OUTPUT(facts.options + facts.libraries, NAMED('settings'));
OUTPUT(model.inspect(model.load('~watched::churn::previous')).fingerprint, NAMED('earlier'));
OUTPUT(model.inspect(model.load('~watched::old', allowCode := TRUE)).carriesCode, NAMED('code'));
OUTPUT(model.list('~watched::*'), NAMED('models'));
"""


@pytest.fixture(scope="module")
def saved(site):
    content = (FIXTURES / "custom-1.model").read_bytes()
    released = site.dropped("old.model", np.array([1, len(content)], "<u4").tobytes() + content)
    return site.run(ROWS + TRAINING.format(released=released))


@pytest.fixture(scope="module")
def on_thor(site, saved):
    return site.run(ROWS + WATCHING)


def test_thirty_epochs_leave_ten_lines_in_the_workunit(saved):
    lines = [line for line in saved.messages("Info") if "/30: loss" in line]

    assert len(lines) == 10
    assert "Epoch 30/30" in lines[-1]


def test_a_list_has_a_row_for_each_saved_model_and_no_other(saved):
    churn, old = saved["models"]

    assert (churn["name"], old["name"]) == ("~watched::churn", "~watched::old")
    assert [churn["previousversion"], churn["version"]] == saved["versions"]
    assert (churn["task"], churn["target"], churn["rowcount"]) == ("binary", "islarge", 1500)
    assert (churn["wuid"], churn["note"]) == (saved["wuid"], "")
    assert churn["created"] <= churn["saved"]
    assert old["size"] == 8 + (FIXTURES / "custom-1.model").stat().st_size
    assert "earlier release" in old["note"]


def test_drift_names_the_planted_change_on_two_workers(on_thor):
    rows = {row["field"]: row for row in on_thor["later"]}

    assert list(rows) == ["id", "size", "noise", "plan", "joined", "(prediction)"]
    assert [name for name in list(rows)[:-1] if rows[name]["drifted"]] == ["plan"]
    assert (rows["plan"]["unseenshare"], rows["plan"]["trainingunseenshare"]) == (0.25, 0)
    assert "moved on" in rows["joined"]["note"]
    assert [row["drifted"] for row in on_thor["few"]] == [False] * 6


def test_inspect_tells_of_the_training(saved, on_thor):
    settings = {row["name"]: row["value"] for row in on_thor["settings"]}

    assert on_thor["facts"] == [
        {
            "version": saved["versions"][1],
            "wuid": saved["wuid"],
            "target": "islarge",
            "rowcount": 1500,
            "fingerprint": on_thor["earlier"],  # which one worker took, and this two
        }
    ]
    assert {"joined date", "islarge target"} < {row["text"] for row in on_thor["fields"]}
    assert (settings["learningRate"], settings["numpy"]) == (0.02, np.__version__)
    assert on_thor["code"] is True


@pytest.mark.parametrize("target", ["hthor", "roxie"])
@pytest.mark.long
def test_one_worker_gives_what_two_give(site, on_thor, target):
    workunit = site.run(ROWS + WATCHING, target)

    for name in ("later", "few", "facts", "settings", "models"):
        assert workunit[name] == on_thor[name]


@pytest.mark.long
def test_a_released_model_says_that_it_cannot_measure_drift(site, saved):
    program = "OUTPUT(model.drift(model.load('~watched::old', allowCode := TRUE), made(0, 9)));"

    assert "an earlier release made it" in site.attempt(ROWS + program).error


@pytest.mark.long
def test_the_command_lists_the_models(site, saved):
    printed = site.check(COMMAND, "models", "list", "watched::*")

    assert [line.split()[0] for line in printed.splitlines()] == [
        "name",
        "~watched::churn",
        "~watched::old",
    ]
    assert saved["versions"][1] in printed


@pytest.mark.long
def test_names_that_only_a_file_can_have_stay_as_they_are(site):
    target, weight, x = 'größe <"€"> \\n', "1 weight (kg/m²)", np.arange(50.0)
    data = records({"a/b": x, weight: x + 1, target: x / 3}, target=target, weight=weight)
    (file := site.cluster.folder / "odd.model").write_bytes(to_bytes(fit(data, mlp(2), epochs=1)))
    site.check(COMMAND, "models", "put", file, "odd::one", "--drop-zone", site.cluster.drop_zone)

    workunit = site.run(
        ROWS
        + """OUTPUT(model.list('~odd::*'), NAMED('models'));
        OUTPUT(model.list('~none::*'), NAMED('none'));
        OUTPUT(model.inspect(model.load('~odd::one')).fields, NAMED('fields'));""",
        "hthor",
    )

    assert [(row["name"], row["target"]) for row in workunit["models"]] == [("~odd::one", target)]
    assert [row["field"] for row in workunit["fields"]] == ["a/b", target, weight]
    assert workunit["none"] == []
