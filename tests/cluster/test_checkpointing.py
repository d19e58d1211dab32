import json
import os
import random
import shutil
import signal
from pathlib import Path

import keras
import pyarrow as pa
import pytest
import torch

from hpcc_dl.data import samples
from hpcc_dl.data.fingerprint import fingerprint
from hpcc_dl.data.store import Held
from hpcc_dl.errors import OptionError, TrainingError
from hpcc_dl.records import serialization
from hpcc_dl.records.source import Chunk
from hpcc_dl.training import checkpoints
from hpcc_dl.training.checkpoints.folder import CheckpointFolder
from hpcc_dl.training.optimizers import Optimizer
from making import Log, history, mlp, rows_by_worker, weights
from processes import attempt, together

pytestmark = pytest.mark.usefixtures("checkpoint_root")

STEPS = 3 * 12
OPTIONS = {"epochs": 3, "optimizer": "nadam", "patience": 3, "validation_share": 0.1}
SAVING = {**OPTIONS, "checkpoint": "run", "checkpoint_steps": 5}
FIXTURES = Path(__file__).parents[1] / "fixtures"


def plain():
    parts = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    return keras.Sequential([keras.Input((3,)), *parts, keras.layers.Dense(3)]).to_json()


def kill_at(monkeypatch, owner, name, call):
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def deadly(*arguments):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)

    monkeypatch.setattr(owner, name, deadly)


def saved(folder):
    return [int(path.stem) for path in sorted(folder.glob("run/*.checkpoint"))]


@pytest.mark.parametrize(
    ("network", "more"),
    [(lambda: mlp(4), {}), (plain, {}), (plain, {"weight_average": 0.9, "warmup": 0.5})],
    ids=["ready-made", "Keras's JSON", "averaged"],
)
def test_a_run_killed_at_a_random_step_ends_as_an_unbroken_one(
    training, network, more, monkeypatch
):
    step, log = random.randint(6, STEPS), Log()

    def killed(*_):
        kill_at(monkeypatch, Optimizer, "advance", step)
        training.alone(network(), **SAVING, **more)

    assert attempt(1, killed) == ["killed"]
    resumed = training.one(None, log, network(), **SAVING, **more)
    unbroken = training.alone(network(), **OPTIONS, **more)

    assert log.notes[0] == f'Resuming from the checkpoint "run", at step {(step - 1) // 5 * 5}'
    assert (weights(resumed) == weights(unbroken)).all(), step
    assert history(resumed, "loss") == pytest.approx(history(unbroken, "loss"))


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_a_run_resumes_from_the_second_workers_copy_on_any_number(
    training, checkpoint_root, monkeypatch, workers
):
    described = mlp(4, dropout=0.0)

    def work(world, log, **more):
        monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(checkpoint_root / f"node{world.rank}"))
        return training.one(world, log, described, [200, 400], **SAVING, **more), log.notes

    def killed(world, log):
        if world.rank == 0:
            kill_at(monkeypatch, Optimizer, "advance", 18)
        work(world, log, workers=min(workers, 2))

    assert attempt(2, killed)[0] == "killed"
    assert saved(checkpoint_root / "node0") == saved(checkpoint_root / "node1") == [10, 15]
    shutil.rmtree(checkpoint_root / "node0")
    (model, notes), _ = together(2, lambda world, log: work(world, log, workers=4 - workers))

    assert "at step 15" in notes[0]
    assert (len(rows_by_worker(model)), sum(rows_by_worker(model))) == (4 - workers, 360)
    assert weights(model) == pytest.approx(weights(training.alone(described, **OPTIONS)), abs=1e-5)
    assert saved(checkpoint_root / "node0") == saved(checkpoint_root / "node1") == [35, STEPS]


def test_the_servers_checkpoint_holds_its_optimizer(training, checkpoint_root):
    model = training.several(mlp(4), [200, 400], workers=2, strategy="server", **SAVING)
    state = checkpoints.from_bytes(CheckpointFolder.named("run").read(STEPS)).state

    assert len(rows_by_worker(model)) == 2
    assert state.optimizer.steps == state.steps == STEPS


def test_a_kill_during_a_write_loses_nothing_older(training, checkpoint_root, monkeypatch):
    def killed(*_):
        kill_at(monkeypatch, os, "fsync", 3)
        training.alone(mlp(4), **SAVING)

    assert attempt(1, killed) == ["killed"]
    assert saved(checkpoint_root) == [5, 10]
    resumed = training.alone(mlp(4), **SAVING)

    assert (weights(resumed) == weights(training.alone(mlp(4), **OPTIONS))).all()
    assert len(list(checkpoint_root.glob("run/*"))) == len([35, STEPS, "lock"])


def test_a_damaged_checkpoint_gives_way_to_the_one_before(training, checkpoint_root):
    first, log = training.alone(mlp(4), **SAVING), Log()
    last = checkpoint_root / f"run/{STEPS:012}.checkpoint"
    last.write_bytes(last.read_bytes()[:-40])

    again = training.one(None, log, mlp(4), **SAVING)

    assert log.warnings == [f"The checkpoint {last} is damaged, and is passed over."]
    assert "at step 35" in log.notes[0]
    assert (weights(again) == weights(first)).all()


def test_checkpoints_are_also_saved_by_the_clock(training, checkpoint_root):
    training.alone(mlp(4), **OPTIONS, checkpoint="run", checkpoint_minutes=1e-9)
    assert saved(checkpoint_root) == [STEPS - 1, STEPS]


def test_a_checkpoint_of_another_run_is_refused(training, sorted_rows):
    training.alone(mlp(4), **SAVING)
    values = sorted_rows.columns["b"].to_pylist()
    values[123] += 1e-9
    changed = Chunk(sorted_rows.ordinals, sorted_rows.columns.set_column(1, "b", pa.array(values)))

    for network, more, why in [
        (mlp(5), {}, "another network"),
        (mlp(4), {"rows": changed}, "other data"),
        (mlp(4), {"learning_rate": 0.5}, "learning rate unset, where this run has 0.5"),
    ]:
        with pytest.raises(
            OptionError, match=f'"run" to be of this run, but it was made with {why}'
        ):
            training.alone(network, **SAVING, **more)
    assert len(training.alone(mlp(4), **SAVING | {"epochs": 4}).provenance.history) == 4


def test_two_runs_cannot_share_a_name(training):
    with CheckpointFolder.named("run").reserved():
        (refusal,) = attempt(1, lambda *_: training.alone(mlp(4), **SAVING))
    assert 'another run is using "run"' in refusal


def test_a_folder_that_cannot_be_written_is_named(training, checkpoint_root):
    (checkpoint_root / "run").touch()
    with pytest.raises(
        TrainingError, match=f"Cannot write a checkpoint in {checkpoint_root}/run on "
    ):
        training.alone(mlp(4), **SAVING)


def test_a_keras_network_resumes_whatever_order_its_settings_are_written_in(training):
    described, log = plain(), Log()
    training.alone(described, **SAVING)

    training.one(None, log, json.dumps(json.loads(described), sort_keys=True), **SAVING)

    assert f"at step {STEPS}" in log.notes[0]


def test_a_keras_network_keeps_the_hash_that_stored_checkpoints_know_it_by(
    training, checkpoint_root
):
    layers = [
        {"module": "keras.layers", "class_name": kind, "config": config}
        for kind, config in [("InputLayer", {"batch_shape": [None, 3]}), ("Dense", {"units": 3})]
    ]
    network = {"module": "keras", "class_name": "Sequential"}
    config = {"name": "net", "layers": layers}
    training.alone(
        json.dumps(network | {"config": config, "build_config": {"input_shape": [None, 3]}}),
        **SAVING,
    )

    latest = checkpoints.from_bytes(max(checkpoint_root.glob("run/*.checkpoint")).read_bytes())

    assert latest.identity.network == (
        "3bb1e32cf27d65923c0b374a853365ce5ea1601c1f3f8722a35fad1ccf23d1bc"
    )


@pytest.mark.parametrize(("version", "first_loss"), [(1, 1.6245638767), (2, 1.6109632704)])
def test_a_stored_checkpoint_still_resumes(training, checkpoint_root, version, first_loss):
    log, stored = Log(), (FIXTURES / f"checkpoint-{version}.checkpoint").read_bytes()
    CheckpointFolder.named("run").write(35, stored)

    model = training.one(None, log, mlp(4), **SAVING)

    assert "at step 35" in log.notes[0]
    assert history(model, "epoch") == [1, 2, 3]
    assert history(model, "loss")[0] == pytest.approx(first_loss)
    for name, weight in checkpoints.from_bytes(stored).state.best_weights.items():
        scale = model.provenance.logit_scale if weight.shape[-1] == 3 else 1  # the last layer's
        assert model.member.weights[name] / scale == pytest.approx(weight.numpy(), abs=0.02)


@pytest.mark.parametrize("split", [{"split": s, "split_by": "a"} for s in ("grouped", "time")])
def test_many_rows_that_resume_from_format_1_keep_their_split(training, monkeypatch, split):
    """That release split any number of rows as this one splits few."""
    options, held_out = {**SAVING, **split, "patience": None, "schedule": "constant"}, []
    monkeypatch.setattr(
        Held, "warnings", lambda held, _: held_out.append(list(held.validation.ordinals)) or []
    )
    of_arrays = serialization.of_arrays

    def in_format_1(arrays, facts=None):
        if facts is None:  # not a checkpoint
            return of_arrays(arrays)
        del facts["state"]["pools_targets"]
        return of_arrays(arrays, facts | {"format": 1})

    with monkeypatch.context() as release:
        release.setattr(serialization, "of_arrays", in_format_1)
        training.alone(mlp(4), **options | {"epochs": 1})
    monkeypatch.setattr(samples, "MOST_ROWS", 30)

    training.alone(mlp(4), **options | {"epochs": 2})
    training.alone(mlp(4), **options | {"epochs": 3})  # from one that this release has written
    training.alone(mlp(4), **options | {"epochs": 1, "checkpoint": "new"})

    first, second, third, new = held_out[::2]
    assert first == second == third != new


def test_a_fingerprint_sees_every_value_and_no_chunking():
    columns = {
        "count": [1, None, 3],
        "text": ["a", "", None],
        "set": [[1.5, 2], [], [3]],
        "children": [[{"x": 1, "y": b"p"}], [], [{"x": 2, "y": b"q"}]],
    }
    changes = [
        {"count": [1, 0, 3]},
        {"count": [3, None, 1]},
        {"text": ["a", None, ""]},
        {"set": [[2, 1.5], [], [3]]},
        {"set": [[1.5], [2], [3]]},
        {"children": [[{"x": 1, "y": b"q"}], [], [{"x": 2, "y": b"p"}]]},
    ]
    whole, *others = (Chunk.at(1, pa.record_batch(columns | change)) for change in [{}, *changes])
    pieces = [Chunk.at(2, whole.columns.slice(1)), Chunk.at(1, whole.columns.slice(0, 1))]

    assert fingerprint(pieces) == fingerprint([whole])
    assert len({fingerprint([chunk]) for chunk in [whole, *others]}) == 1 + len(changes)


def test_a_run_resumed_without_patience_keeps_its_last_epoch(training):
    options = {"checkpoint": "run", "schedule": "constant", "validation_share": 0.1}
    training.alone(mlp(4), **options, epochs=1, patience=1)
    resumed = training.alone(mlp(4), **options, epochs=3)
    unbroken = training.alone(mlp(4), **options | {"checkpoint": None}, epochs=3)
    assert (weights(resumed) == weights(unbroken)).all()


def test_no_threads_are_started_before_a_resumed_run_forks(training, monkeypatch):
    training.alone(mlp(4), **SAVING)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    threads, real = [], checkpoints.from_bytes
    monkeypatch.setattr(
        checkpoints,
        "from_bytes",
        lambda stored: threads.append(torch.get_num_threads()) or real(stored),
    )
    training.alone(mlp(4), **SAVING)
    assert threads == [1]


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_run_resumed_past_its_new_end_moves_no_further(training, monkeypatch, schedule):
    options = {"checkpoint": "run", "checkpoint_steps": 5, "schedule": schedule}

    def killed(*_):
        kill_at(monkeypatch, Optimizer, "advance", 32)
        training.alone(mlp(4), epochs=10, **options)

    assert attempt(1, killed) == ["killed"]
    before = checkpoints.from_bytes(CheckpointFolder.named("run").read(30)).state.weights
    resumed = training.alone(mlp(4), epochs=1, **options)

    assert history(resumed, "learning_rate")[2:] == [0]
    assert all((resumed.member.weights[name] == before[name].numpy()).all() for name in before)
