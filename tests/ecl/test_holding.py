import re
from pathlib import Path

import pytest

from hpcc_dl import machine

PROGRAM = """
layout := {REAL8 x; STRING label};
made := DATASET(3000, TRANSFORM(layout, SELF.x := COUNTER,
    SELF.label := MAP(COUNTER % 1000 = 7 => '', COUNTER <= 1500 => 'low', 'high')), DISTRIBUTED);
trained(STRING how) := model.fit(model.mlp([8]), Datasets.fromRecords(made, 'label'), epochs := 2,
    learningRate := 0.05, hold := how, badRows := 'skip', workers := 2);
told(Datasets.data_types.trainedModel m) := DATASET([{m.optimisations[1], m.warnings[1],
    m.trainingRows + m.validationRows, COUNT(m.workers(rowCount > 1000)), m.history[2].validationAccuracy}],
    {STRING choice; UTF8 warning; UNSIGNED8 total; UNSIGNED4 busy; REAL8 accuracy});
OUTPUT(told(trained('stream')), NAMED('stream'));
OUTPUT(told(trained('shared')), NAMED('shared'));
"""


@pytest.fixture(scope="module")
def workunit(site):
    return site.run(PROGRAM)


@pytest.mark.parametrize("mode", ["stream", "shared"])
def test_two_thor_workers_train_from_a_stream_and_from_shared_memory(mode, workunit):
    (told,) = workunit[mode]
    assert told["choice"].startswith(f"{mode}: ")
    assert told["warning"].startswith('Skipped 3 bad rows. Field "label", row 7: expected a target')
    assert (told["total"], told["busy"]) == (2997, 2)
    assert told["accuracy"] > 0.95


def test_the_reservation_is_the_one_that_thor_logs(site, workunit):
    workers = site.processes("thorslave_lcr")
    logs = (site.cluster.logs / "mythor").glob("thorslave.1.*log")
    logged = re.search(r"query memory = (\d+) MB", "".join(log.read_text() for log in logs))
    found = machine.thor_reservation(Path(f"/proc/{workers[0].pid}/root"))
    assert found == pytest.approx(len(workers) * int(logged[1]) * 2**20, rel=0.1, abs=2**30)
