"""The job that cross-validates. Every worker gets a copy of the rows, and some of the folds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl import devices
from hpcc_dl.cluster import spawn
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.jobs.training_job import Received, TrainingJob
from hpcc_dl.preprocessing import folds, splits
from hpcc_dl.preprocessing.folds import Fold
from hpcc_dl.progress import Listener, only_first, tell
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import one_field
from hpcc_dl.records.source import Chunk, Records, ordinals_of
from hpcc_dl.tasks.base import Task
from hpcc_dl.training.trainer import Worker
from hpcc_dl.tuning.settings import FoldOptions


def cross_validate(
    network_text: str,
    data: Records,
    settings: FoldOptions,
    options: FitOptions,
    listener: Listener,
    world: World | None = None,
) -> list[dict[str, Any]] | None:
    """Each process calls this with its own rows. One is given each fold's metrics."""
    if data.selection.time:
        raise OptionError(
            "crossValidate: folds of series would train on the future. Backtest with evaluate."
        )
    devices.ready()
    job = TrainingJob(network_text, data, options)
    (whole,), options = job.received, job.options
    with spawn.connected(world, options, listener) as comm:
        reporter = only_first(listener, comm.rank)
        # This finds the classes, and any fault in the rows. No fold trains with its encoders.
        spec = job.fit_preprocessing(reporter, comm, split=False)
        job.copy_to_all(spec, settings.sample_rows, reporter, comm)
        task = spec.statistics.preprocessing.task
        cuts = _folds(whole.chunks, task, settings.folds, options)
        workers = spawn.for_independent_runs(options, settings.folds, comm)
    # Left to its own rows, a fold could take another task or positive class than the rest.
    whole.selection = dataclasses.replace(task.stating_classes(whole.selection), task=task.name)

    def work(worker: Worker) -> list[dict[str, Any]]:
        own, alone = [], worker.by_itself()
        for index in (turns := range(worker.comm.rank, len(cuts), worker.comm.size)):
            try:
                metrics = _measured(network_text, whole, cuts[index], options, alone)
            except DataError as error:
                raise DataError(f"In fold {index + 1}, whose rows count from 1: {error}") from error
            own.append({"fold": index + 1, **metrics})
            line = f"Fold {index + 1}/{len(cuts)}: loss {metrics['loss']:.4f}"
            tell(worker.listener, line, len(own), len(turns))
        every = [row for rows in worker.comm.all_gather(own) for row in rows]
        return sorted(every, key=lambda row: row["fold"])

    return workers.run(work, options, listener)


def _folds(chunks: list[Chunk], task: Task, count: int, options: FitOptions) -> list[Fold]:
    order = np.argsort(ordinals_of(chunks))
    if options.split_by:
        name, column = options.split_by, _values(chunks, options.split_by).take(order)
        if options.split == "time":
            rows = Chunk(ordinals_of(chunks)[order], pa.record_batch({name: column}))
            return folds.by_time(name, splits.times(name, rows), count)
        return folds.grouped(name, column, count, options.seed)
    classes = task.strata(task.encode_all(chunks)) if task.stratum_count > 1 else None
    if options.split == "random" or classes is None:
        if options.split == "stratified":
            raise OptionError("split: stratified needs a binary or multiclass target.")
        return folds.stratified(np.zeros(len(order), int), None, count, options.seed)
    return folds.stratified(classes[order], task.classes, count, options.seed)


def _measured(
    network_text: str, whole: Received, fold: Fold, options: FitOptions, worker: Worker
) -> dict[str, Any]:
    """What `fit` and `evaluate` would give, if they were handed the fold's rows alone."""
    training = Records(whole.selection, _only(whole.chunks, fold.training))
    job = TrainingJob(network_text, training, options)
    if options.split_by and len(_values(job.chunks[0], options.split_by).unique()) == 1:
        job.options = dataclasses.replace(options, split=None, split_by=None)  # one period or group
    model = job.train_alone(worker)
    device = "gpu" if worker.device.type == "cuda" else "cpu"
    scorer = Scorer(model, EvaluateOptions(device=device, allow_unseen="*"))  # as in a new period
    metrics = scorer.evaluate(Records(whole.selection, _only(whole.chunks, fold.testing)))
    figures = {name: value for name, value in metrics.items() if not isinstance(value, list)}
    return {"training_rows": int(fold.training.sum()), **figures}


def _values(chunks: list[Chunk], split_by: str) -> pa.Array:
    name = one_field("split by", split_by, chunks[0].columns.schema.names)
    return pa.concat_arrays([chunk.column(name) for chunk in chunks])


def _only(chunks: list[Chunk], wanted: Array) -> Iterator[Chunk]:
    """`wanted` has a flag for each row, in the order of their ordinals."""
    kept = np.sort(ordinals_of(chunks))[wanted]
    for chunk in chunks:
        places = np.searchsorted(kept, chunk.ordinals)
        is_kept = kept[np.minimum(places, len(kept) - 1)] == chunk.ordinals
        yield Chunk(places + 1, chunk.columns).filter(is_kept)
