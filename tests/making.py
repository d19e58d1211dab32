"""Shorthand for running the jobs on tables that a test makes."""

import json
import os
import sys

import numpy as np
import pyarrow as pa

from hpcc_dl.cluster import sharding
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.data.loader import Batch, Pending
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs import fit as fit_job
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records, numbered
from hpcc_dl.training.fast_paths import FastPaths
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.step import Step
from hpcc_dl.training.strategy import Strategy


class Log:
    started = 0.0

    def __init__(self):
        self.notes, self.warnings = [], []
        self.note = self.detail = self.notes.append
        self.warn = self.warnings.append

    def step(self, done, total):
        pass

    def abandon(self, fault):
        print(fault, file=sys.stderr, flush=True)
        os._exit(1)


def records(columns, chunk_rows=None, **selection):
    return Records(Selection(**selection), numbered(pa.table(columns).to_batches(chunk_rows)))


def own(data, world):
    """One process's shard."""
    shard = sharding.own(data.chunks, world.rank, world.size) if world else data.chunks
    return Records(data.selection, shard)


def network(*layers):
    return json.dumps({"format": 1, "layers": layers})


def mlp(*hidden, **arguments):
    return network({"type": "mlp", "hidden": hidden, **arguments})


def fit(data, described="", validation=None, start_from=None, **options):
    return fit_job.fit(described, data, FitOptions(**options), Log(), validation, start_from)


def step_for(network, objective, rows, **options):
    """A lone worker's `Step`, with its `FastPaths` to hand."""
    settled = FitOptions(**options).settled(rows, is_validated=False)
    replica = Replica(network, objective, settled, [rows], SINGLE_PROCESS, Log())
    fast_paths = FastPaths(replica)
    step = Step(replica, Strategy(), fast_paths)
    step.fast_paths = fast_paths
    return step


def pending(batch):
    """A batch that is already made, as a loader would give it."""
    tensors = [*batch.inputs.values(), *(part for part in batch[1:] if part is not None)]

    def make(*given):
        rest = iter(given[len(batch.inputs) :])
        inputs = dict(zip(batch.inputs, given, strict=False))
        return Batch(inputs, *(None if part is None else next(rest) for part in batch[1:]))

    return Pending(make, tensors)


def evaluate(model, data, **options):
    return Scorer(model, EvaluateOptions(**options)).evaluate(data)


def score(model, columns, keep_bad_rows=False, **options):
    chunk = Chunk.at(1, pa.record_batch(columns))
    return Scorer(model, EvaluateOptions(**options)).score(chunk, keep_bad_rows)


def weights(model):
    return np.concatenate([weight.ravel() for _, weight in sorted(model.member.weights.items())])


def history(model, name):
    return [epoch[name] for epoch in model.provenance.history]


def rows_by_worker(model):
    return [worker["rows"] for worker in model.provenance.workers]
