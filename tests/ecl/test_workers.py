"""One model trained by both workers of a Thor."""

import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from ecl.harness.workunits import wait_for

STRATEGIES = ["sync", "local", "elastic", "server"]
MNIST = """
digitRec := Datasets.data_types.mnist_data_type;
digits := DATASET('~mnist::train', digitRec, THOR);
prepared(DATASET(digitRec) rows_) := Datasets.fromRecords(rows_, 'label');
testing := Datasets.mnist.LoadTestData();
"""
ENDLESS = (
    MNIST
    + """
OUTPUT(model.fit(model.mlp([16]), prepared(CHOOSEN(digits, 2000)), epochs := 100000, patience := 100000,
                 workers := 2, timeout := 5).performanceMetrics);
"""
)


def shares(workunit, name):
    return [worker["rowcount"] for worker in workunit[name]]


def listening_on(process):
    """Addresses, from the tables of the process's own network namespace."""
    folder, held = Path(f"/proc/{process.pid}"), set()
    for descriptor in (folder / "fd").iterdir():
        with suppress(OSError):
            held.add(str(descriptor.readlink()))
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in (folder / "net" / table).read_text().splitlines()
    ]
    own = [
        row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held
    ]
    return [socket.inet_ntoa(bytes.fromhex(address)[::-1]) for address in own]


def test_two_workers_train_what_one_would_and_a_second_workunit_resumes(site):
    program = (
        MNIST
        + """
        // Every row is on the first worker, in the order of its label.
        lopsided := SORT(DISTRIBUTE(CHOOSEN(digits, 1000), 0), label, image, LOCAL);
        network := model.mlp([16], dropout := 0);
        two := model.fit(network, prepared(lopsided), epochs := 2, validationShare := 0, workers := 2,
                         checkpoint := 'both', checkpointSteps := 50);
        OUTPUT(two.workers, NAMED('two'));
        OUTPUT(two.history, NAMED('history'));
        """
    )
    alone = """
        one := model.fit(network, prepared(lopsided), epochs := 2, validationShare := 0);
        OUTPUT(one.workers, NAMED('one'));
        OUTPUT(one.history, NAMED('alone'));
    """

    first, again = site.run(program + alone), site.run(program, "hthor")

    losses = [[epoch["loss"] for epoch in first[name]] for name in ("history", "alone")]
    assert (shares(first, "two"), shares(first, "one")) == ([512, 488], [1000])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert any("Using 1 of 2 workers" in message for message in first.messages("Info"))
    assert any("Resuming from the checkpoint" in message for message in again.messages("Info"))
    assert (again["history"], shares(again, "two")) == (first["history"], [512, 488])


@pytest.mark.parametrize(
    ("blow", "words"),
    [(signal.SIGKILL, "(was killed|has stopped)"), (signal.SIGSTOP, "has not .* for 5 s")],
    ids=["dies", "hangs"],
)
def test_a_lost_worker_fails_the_workunit_by_name_and_thor_stays_up(site, blow, words):
    def training():
        jobs = site.processes("dl-fit")
        is_busy = len(jobs) == 2 and all(sum(job.cpu_times()[:2]) > 1 for job in jobs)
        return jobs if is_busy and all(listening_on(job) for job in jobs) else None

    thor = {process.pid for process in site.processes("thorslave_lcr")}
    running = site.start(ENDLESS, "thor", "endless")
    jobs = wait_for(training, "both workers to train")
    listening = [one for job in jobs for one in listening_on(job)]
    # The first worker also hosts the rendezvous.
    min(jobs, key=lambda job: len(listening_on(job))).send_signal(blow)
    text = "".join(running.communicate(timeout=120))

    assert set(listening) == {"127.0.0.1"}
    assert running.returncode
    assert re.search(f"Worker 2.* {words}", text), text
    wait_for(lambda: not site.processes("dl-fit"), "the jobs to end")
    assert {process.pid for process in site.processes("thorslave_lcr")} == thor


@pytest.mark.long
@pytest.mark.parametrize("rows", ["digits", "SORT(digits, label)"])
def test_every_strategy_trains_mnist_as_well_as_one_worker(site, rows, monkeypatch):
    monkeypatch.setattr(site, "patience", 3_600)
    runs = {"one": "workers := 1"} | {s: f"workers := 2, strategy := '{s}'" for s in STRATEGIES}
    program = "".join(
        f"""
        by_{name} := model.fit(model.mlp([512, 512]), prepared({rows}), epochs := 8, batchSize := 128,
                               validationShare := 0, {options});
        OUTPUT(by_{name}.workers, NAMED('workers_{name}'));
        OUTPUT(model.evaluate(by_{name}, testing).accuracy, NAMED('accuracy_{name}'));
        """
        for name, options in runs.items()
    )

    workunit = site.run(MNIST + program)

    found = {name: workunit[f"accuracy_{name}"] for name in runs}
    print(found)
    assert shares(workunit, "workers_one") == [60_000]
    assert all(shares(workunit, f"workers_{name}") == [30_016, 29_984] for name in STRATEGIES)
    assert min(found.values()) > found["one"] - 0.003


def test_both_workers_take_trials_and_folds(site):
    program = """
        IMPORT tune FROM DeepLearning.ECL;
        some := prepared(CHOOSEN(digits, 2000));
        space := tune.choice('network', [model.mlp([8]), model.mlp([32])]) + tune.choice('optimizer', ['sgd']) +
                 tune.choice('learningRate', ['0.1', '1e38']);
        best := tune.search(space, some, method := 'grid', epochs := 2, monitor := 'accuracy');
        OUTPUT(best.leaderboard, NAMED('leaderboard'));
        OUTPUT(model.evaluate(best, testing).accuracy, NAMED('accuracy'));
        OUTPUT(tune.crossValidate(model.mlp([32]), some, folds := 2, epochs := 3), NAMED('folds'));
        OUTPUT(tune.search(tune.choice('hidden', ['8']), some, model.mlp([8]), trials := 1, epochs := 1,
                           sampleRows := 500).warnings, NAMED('warnings'));
    """

    workunit = site.run(MNIST + program)

    trial_store, folds = workunit["leaderboard"], workunit["folds"]
    assert [row["state"] for row in trial_store] == ["finished", "finished", "failed", "failed"]
    assert trial_store[0]["settings"] == "network: 2; optimizer: sgd; learning rate: 0.1"
    assert {row["worker"] for row in trial_store} == {1, 2}
    assert workunit["accuracy"] > 0.75
    assert [(row["fold"], row["trainingrows"], row["rowcount"]) for row in folds] == [
        (1, 1000, 1000),
        (2, 1000, 1000),
    ]
    assert min(row["accuracy"] for row in folds) > 0.6
    assert re.search(r"sample of (49|50)\d of the 2,000 rows", str(workunit["warnings"]))


def test_both_workers_describe_their_own_rows(site):
    program = """
        made := DATASET(1000, TRANSFORM({INTEGER x, INTEGER y}, SELF.x := COUNTER % 700, SELF.y := COUNTER DIV 1000));
        OUTPUT(Datasets.describe(Datasets.fromRecords(made, 'y')), NAMED('many'));
        OUTPUT(Datasets.describe(Datasets.fromRecords(made(x = 0), 'y')), NAMED('one'));
    """

    workunit = site.run(program)

    assert [(row["maximum"], row["distinct"]) for row in workunit["many"]] == [(699, 700), (1, 2)]
    assert [row["distinct"] for row in workunit["one"]] == [1, 1]
