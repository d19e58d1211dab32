"""Workers on GPUs. Each test has a case on the CPU too, which proves the test itself."""

import os
from contextlib import contextmanager
from functools import partial

import pytest
import torch

from hpcc_dl import devices
from hpcc_dl.cluster import rendezvous, spawn
from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies import STRATEGIES
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.training import trainer
from hpcc_dl.training.replay.cuda_graph import CudaGraph
from hpcc_dl.training.replay.tape import Tape
from making import evaluate, mlp, rows_by_worker, weights
from processes import together

NETWORK = mlp(8, dropout=0.0)
ON_A_GPU = pytest.mark.gpu(forks=True)
ON_TWO = [ON_A_GPU, pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")]
# Under these, any number of workers take the steps that one would.
EXACT = {
    "sync": {"learning_rate": 0.01, "clip_norm": 0.5, "weight_average": 0.9},
    "local": {"optimizer": "sgd", "learning_rate": 0.1, "sync_every": 1},
}
NO_GPU, ONE_GPU = pytest.param(0, id="cpu"), pytest.param(1, id="one GPU", marks=ON_A_GPU)


@pytest.fixture
def options(gpus, strategy, monkeypatch):
    """Leaves the test `gpus` GPUs to see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(visible[:gpus]))
    return {"device": "gpu" if gpus else "cpu", "precision": "float32", "strategy": strategy}


@pytest.fixture
def two_workers(training, sorted_rows, gpus, options, monkeypatch):
    """Trains, and gives the model that both workers end with."""
    models, train = [], trainer.train
    rows = Chunk(sorted_rows.ordinals, sorted_rows.columns.take([n * 7 % 400 for n in range(400)]))

    def noted(spec, built, loaders, worker, **more):
        if worker.comm.size > 1:
            assert worker.device.type == ("cuda" if gpus else "cpu")
            assert worker.comm.home.type == ("cuda" if gpus == 2 else "cpu")  # NCCL's, or gloo's
        models.append(train(spec, built, loaders, worker, **more))
        return models[-1]

    def run(**more):
        def work(world, log):
            training.one(world, log, NETWORK, [250, 400], rows, workers=2, **options, **more)
            return models[0]

        first, second = together(2, work)
        assert rows_by_worker(first) == [250, 150]
        assert (weights(first) == weights(second)).all()
        return first

    monkeypatch.setattr(trainer, "train", noted)
    run.rows = rows
    return run


@pytest.mark.parametrize("gpus", [NO_GPU, ONE_GPU, pytest.param(2, id="two GPUs", marks=ON_TWO)])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_two_workers_end_with_the_right_weights(training, two_workers, options, gpus, strategy):
    if strategy in EXACT:
        two = two_workers(**EXACT[strategy])
        assert (CudaGraph if gpus else Tape).name in two.provenance.optimisations
        one = training.alone(NETWORK, rows=two_workers.rows, **options, **EXACT[strategy])
        assert weights(two) == pytest.approx(weights(one), abs=1e-4)
    else:  # the order in which updates arrive is left to chance
        two = two_workers(epochs=4, learning_rate=0.03)
        assert evaluate(two, Records(Selection(target="y"), [two_workers.rows]))["accuracy"] > 0.93


@pytest.mark.parametrize("gpus", [NO_GPU, ONE_GPU])
@pytest.mark.parametrize("strategy", EXACT)
def test_a_group_of_one_sums_through_nccl(training, gpus, options, strategy, monkeypatch):
    """NCCL refuses two workers on one GPU, so this is all of it that one GPU can run."""
    summed, start = [], ProcessGroup.start_all_reduce

    def noted(group, values):
        summed.append((type(group._reducer).__name__, values.device.type))
        return start(group, values)

    def work(world, log):
        @contextmanager
        def in_a_group(*_):
            with rendezvous.joined(world, 120, log.abandon) as group:
                device = devices.choose(options["device"])
                if gpus:
                    group.use_nccl(device)
                yield trainer.Worker(device, log, group, partial(STRATEGIES[strategy], group))

        monkeypatch.setattr(spawn.Workers, "_in_slot", in_a_group)
        monkeypatch.setattr(ProcessGroup, "start_all_reduce", noted)
        return training.alone(NETWORK, **options, **EXACT[strategy]), set(summed)

    ((grouped, sums),) = together(1, work)
    alone = training.alone(NETWORK, **options, **EXACT[strategy])

    assert sums == {("ProcessGroupNCCL", "cuda") if gpus else ("ProcessGroupGloo", "cpu")}
    assert weights(grouped) == pytest.approx(weights(alone), abs=1e-4)
