import multiprocessing
import os
import time
from types import SimpleNamespace

import keras
import numpy as np
import psutil
import pytest
import torch

from hpcc_dl.cluster import rendezvous
from hpcc_dl.cluster.strategies import server, sync
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records
from hpcc_dl.training.optimizers import Optimizer, OptimizerState
from hpcc_dl.training.step import Step
from making import evaluate, history, mlp, network, rows_by_worker, weights
from processes import together

KERAS = mlp(8, dropout=0.0)
TORCH_SOURCE = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
"""
TORCH = network({"type": "custom", "source": TORCH_SOURCE})
SHARES = {"even": [200, 200], "90/10": [360, 40], "empty": [400, 0], "first empty": [0, 400]}


@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize("described", [KERAS, TORCH], ids=["keras", "torch"])
def test_two_workers_reach_the_weights_of_one(training, described, shares, monkeypatch):
    monkeypatch.setattr(sync, "_BUCKET_BYTES", 64)
    two = training.several(described, np.cumsum(SHARES[shares]), workers=2, learning_rate=0.01)
    one = training.alone(described, learning_rate=0.01)

    assert rows_by_worker(two) == SHARES[shares]
    assert weights(two) == pytest.approx(weights(one), abs=1e-5)
    assert history(two, "loss") == pytest.approx(history(one, "loss"), rel=1e-5)


@pytest.mark.parametrize("ends", [[100, 400], [100, 100, 400]], ids=["two", "one has no rows"])
def test_validation_rows_are_measured_over_all_workers(training, sorted_rows, ends):
    options = {"validation": sorted_rows, "validation_share": None, "monitor": "roc_auc"}
    options["loss"] = "categorical_crossentropy"  # which, being named, is not calibrated afterwards
    model = training.several(KERAS, ends, workers=len(ends), **options)
    whole = evaluate(model, Records(Selection(target="y"), [sorted_rows]))
    kept = model.provenance.history[model.provenance.kept_epoch - 1]

    assert rows_by_worker(model) == np.diff([0, *ends]).tolist()
    assert model.provenance.validation_rows == 400
    assert kept["monitored"] == pytest.approx(whole["roc_auc"])
    assert kept["validation_loss"] == pytest.approx(whole["loss"])


@pytest.mark.parametrize(
    ("ends", "workers", "rows"),
    [([400], 3, [144, 128, 128]), ([10, 20, 400], 2, [208, 192]), ([0, 400], 3, [144, 128, 128])],
    ids=["forked", "fewer", "moved and forked"],
)
def test_rows_are_sharded_again_when_workers_and_processes_differ(training, ends, workers, rows):
    def work(world, log):
        return training.one(world if len(ends) > 1 else None, log, KERAS, ends, workers=workers)

    (model,) = filter(None, together(len(ends), work))

    assert rows_by_worker(model) == rows
    assert weights(model) == pytest.approx(weights(training.alone(KERAS)), abs=1e-5)


def test_a_tiny_run_uses_one_worker_and_says_so(training):
    def work(world, log):
        return training.one(world, log, KERAS, [150, 400], validation_share=0.1), log.notes

    (model, notes), (other, _) = together(2, work)

    assert (rows_by_worker(model), other) == ([model.provenance.training_rows], None)
    assert notes[0].startswith("Using 1 of 2 workers")
    assert weights(model) == pytest.approx(weights(training.alone(KERAS, validation_share=0.1)))


def test_compressed_gradients_stay_close_to_whole_ones(training):
    model = training.several(KERAS, [200, 400], workers=2, compress=True)
    difference = np.abs(weights(model) - weights(training.alone(KERAS))).max()
    assert 1e-6 < difference < 2e-3


def test_local_sgd_that_averages_after_every_step_is_plain_sgd(training):
    options = {"optimizer": "sgd", "learning_rate": 0.1}
    two = training.several(KERAS, [300, 400], workers=2, strategy="local", sync_every=1, **options)
    assert weights(two) == pytest.approx(weights(training.alone(KERAS, **options)), abs=1e-5)


@pytest.mark.parametrize("strategy", ["sync", "local", "elastic", "server"])
def test_every_strategy_learns_and_leaves_all_workers_with_one_model(
    training, sorted_rows, strategy, monkeypatch
):
    parts = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dense(3)]
    described = keras.Sequential([keras.Input((3,)), *parts]).to_json()
    mixed = sorted_rows.columns.take(np.random.default_rng(0).permutation(400))
    rows = type(sorted_rows)(sorted_rows.ordinals, mixed)
    steps, real = [], Step.__init__
    monkeypatch.setattr(Step, "__init__", lambda *a: steps.append(a[0]) or real(*a))

    def work(world, log):
        options = {"workers": 3, "strategy": strategy, "epochs": 4, "learning_rate": 0.03}
        model = training.one(world, log, described, [250, 250, 400], rows, **options)
        state = steps[0].network.state().values()
        return model, np.concatenate([weight.detach().numpy().ravel() for weight in state])

    (model, first), (_, second), (_, third) = together(3, work)

    assert rows_by_worker(model) == [250, 0, 150]
    assert (first == second).all()
    assert (first == third).all()
    assert evaluate(model, Records(Selection(target="y"), [sorted_rows]))["accuracy"] > 0.93


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or real(*given))
    return calls


@pytest.fixture
def paced(monkeypatch):
    """Slows a worker's steps, and counts them. None ends until both workers have begun one."""
    both = multiprocessing.Barrier(2)

    def pace(pause):
        calls, real = [], Step.__call__

        def step(*arguments):
            if not calls:
                both.wait(60)
            calls.append(time.sleep(pause))
            return real(*arguments)

        monkeypatch.setattr(Step, "__call__", step)
        return calls

    return pace


@pytest.mark.parametrize(("strategy", "steps"), [("elastic", 200), ("server", 100)])
def test_a_slow_worker_leaves_its_steps_to_the_others(training, paced, strategy, steps):
    def work(world, log):
        calls = paced(0.3 * world.rank)
        own = {"sync_every": 2} if strategy == "elastic" else {"staleness": steps}
        options = {"workers": 2, "strategy": strategy, "epochs": 1, "batch_size": 4, **own}
        training.one(world, log, KERAS, [200, 400], **options)
        return len(calls)

    fast, slow = together(2, work)

    assert fast + slow == steps
    assert 0 < slow < fast


def test_the_server_drops_gradients_that_are_too_stale(training, paced, monkeypatch):
    def work(world, log):
        lags, real = [], server._Served.answer
        applied = counting(monkeypatch, Optimizer, "step")

        def answer(served, pulled, values):
            lag, before = served._step - pulled.start, len(applied)
            ticket = real(served, pulled, values)
            lags.extend([(lag, len(applied) > before)] if pulled else [])
            return ticket

        monkeypatch.setattr(server._Served, "answer", answer)
        paced(0.3 if world.rank else 0.01)
        options = {"workers": 2, "strategy": "server", "staleness": 2, "epochs": 1, "batch_size": 8}
        training.one(world, log, KERAS, [200, 400], **options)
        return lags

    lags, _ = together(2, work)

    assert all(was_applied == (lag <= 2) for lag, was_applied in lags)
    assert sum(was_applied for _, was_applied in lags) == 50 < len(lags)


@pytest.mark.parametrize("strategy", ["local", "elastic"])
def test_the_average_of_weights_is_that_of_a_worker_with_rows(training, sorted_rows, strategy):
    options = {"workers": 2, "strategy": strategy, "learning_rate": 0.03, "weight_average": 0.5}
    model = training.several(mlp(8), [0, 400], **options)
    assert rows_by_worker(model) == [0, 400]
    assert evaluate(model, Records(Selection(target="y"), [sorted_rows]))["accuracy"] > 0.9


def test_a_worker_that_lags_is_handed_the_weights_where_momentum_is_taking_them():
    options = FitOptions(optimizer="sgd", momentum=0.5).settled(100, is_validated=False)
    replica = SimpleNamespace(
        network=SimpleNamespace(parameters=lambda: [torch.zeros(1)]),
        options=options,
        state=SimpleNamespace(optimizer=OptimizerState()),
        schedule=SimpleNamespace(rate=lambda _: 1.0),
    )
    served = server._Served(replica, range(9), staleness=4)
    prompt, late = torch.ones(1), torch.ones(1)

    served.answer(range(1), prompt)
    served.answer(range(1), late)

    # The steps are of 1 and 1.5, and momentum alone would add half of the second.
    assert (prompt.item(), served.weights.values.item(), late.item()) == (-1, -2.5, -3.25)


def test_a_group_listens_on_its_own_address_alone_and_only_while_it_meets():
    def work(world, log):
        def listening():
            found = psutil.Process(os.getpid()).net_connections("tcp")
            return {one.laddr.ip for one in found if one.status == psutil.CONN_LISTEN}

        with rendezvous.joined(world, 30, log.abandon) as group:
            during, said = listening(), group.all_gather({"rank": world.rank})
        return during, listening(), said

    assert together(2, work) == [({"127.0.0.1"}, set(), [{"rank": 0}, {"rank": 1}])] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compress": True, "strategy": "local"}, "compress is an option of sync, but"),
        ({"sync_every": 4}, "sync every is an option of local, elastic"),
        ({"checkpoint_steps": 5}, "checkpoint: expected a name"),
        ({"checkpoint": "../up"}, "checkpoint: expected a name of up to 100"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        FitOptions(**options)
