"""Fits the preprocessing and the split to the rows of all the workers.

Each worker goes through its own rows. They pool only a bounded sample, and counts of what a sample
could miss. Data within that bound gives the very same encoders on any number of workers.
"""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling, samples, splitting, store
from hpcc_dl.data.screening import Screening
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.data.splitting import Rule
from hpcc_dl.data.store import Shard
from hpcc_dl.data.tallies import tallies
from hpcc_dl.errors import DataError
from hpcc_dl.models.model import Member
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.options import quoted
from hpcc_dl.preprocessing.pipeline import (
    Counter,
    Preprocessing,
    row_weights,
    target_fields,
    unknown_values,
)
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, no_rows, ordinals_of
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task
from hpcc_dl.training.preparation import fit_inputs, fit_task


@dataclass(frozen=True)
class Statistics:
    """What was learnt from all the rows before training: their encoding and their split."""

    preprocessing: Preprocessing
    held_out: Rule  # picks the rows to validate on
    training_rows: int
    rows: int  # with those that are held out
    mean_weight: float
    rare_shares: list[float]  # of each class, if all but one are rare
    warnings: list[str]
    may_be_known: bool = False  # whether a starting model may have trained on the held-out rows

    def shard(self, chunks: list[Chunk], selection: Selection) -> Shard:
        return Shard(chunks, selection, self.held_out, self.mean_weight)


def compute_statistics(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
    comm: Communicator,
    pools_targets: bool = False,
) -> Statistics:
    """`earlier` is a trained network, to start from. Skipped outliers leave `chunks`.

    With `pools_targets`, many rows are split as few are, at the price of a table of them all.
    """
    if not any(comm.all_gather(sum(map(len, chunks)))):
        raise no_rows("train on")
    known, skipped = earlier.preprocessing.task if earlier else None, Skipped()
    schema = pooling.schema_of(chunks, comm)
    watched, also = _sampled_fields(schema, selection, options, earlier)
    if not earlier and (loss := registry.count_loss(options)):
        rows, fields = (
            samples.of_fields(chunks, watched, comm).rows,
            target_fields(schema, selection),
        )
        selection = registry.with_loss(fields, [rows], selection, blueprint.outputs, loss)
    screening = Screening(selection, options.bad_rows, known, blueprint.outputs)
    store.screen(screening, chunks, options, skipped, comm)
    warnings = skipped.warnings(comm)

    sample = samples.of_fields(chunks, watched, comm, also, is_whole=pools_targets)
    rows, narrow = sample.rows, _of_targets(selection, schema)
    if earlier is None:
        fields = target_fields(schema, selection)
        narrow = registry.with_positive_class(fields, [rows], narrow, blueprint.outputs)
    task, remarks = fit_task([rows], narrow, blueprint, earlier)
    task = task.with_power(options.power) if options.power else task
    targets: Any = task.expected(rows, Problems(rows.ordinals))
    if pools_targets and task.parts and not options.split:
        options = dataclasses.replace(options, split="random")  # as when that run began
    held_out = splitting.held_out(chunks, sample, task, options, comm)

    # Few rows are added up in their own order, so that the sums are the same on any workers.
    own, among = ([rows], SINGLE_PROCESS) if sample.is_whole else (chunks, comm)
    counts, weights = _totals(own, selection, task, held_out, among)
    training = counts[0]
    if earlier is None:
        if splitting.classes_of(task, rows) is not None and np.count_nonzero(training) < 2:
            raise DataError(
                f'Field "{task.deciding.fields[0].name}": expected two classes or more to train '
                "on, but the split holds out all but one. Use the stratified split."
            )
        task = task.scaled(targets, sample.counts * ~held_out(rows))
    if options.class_weights:
        task = task.with_class_weights(options.class_weights, training)
    if options.threshold is not None:
        task = task.with_threshold(options.threshold)

    preprocessing, advice = _inputs(chunks, selection, task, held_out, blueprint, earlier, comm)
    for side, name in enumerate(["rows", "rows held out for validation"]):
        if counts[side].any() and not weights[side]:
            raise _no_weight(selection, name)
    return Statistics(
        preprocessing,
        held_out,
        training_rows=int(training.sum()),
        rows=int(counts.sum()),
        mean_weight=float(weights[0] / training.sum()),
        rare_shares=task.rare_shares(counts.sum(0)),
        warnings=warnings + remarks + advice,
    )


def validation_shard(chunks: list[Chunk], selection: Selection, comm: Communicator) -> Shard:
    """Rows that were given to validate on."""
    counts, (_, weight) = _totals(chunks, selection, None, splitting.everything, comm)
    if not counts.any():
        raise no_rows("validate on")
    if not weight:
        raise _no_weight(selection, "rows")
    mean_weight = float(weight / counts.sum())
    return Shard(chunks, selection, splitting.everything, mean_weight, is_screened=False)


def _sampled_fields(
    schema: pa.Schema, selection: Selection, options: FitOptions, earlier: Member | None
) -> tuple[list[str], list[str]]:
    """The fields to predict, and those to weigh by, to multiply by and to split by."""
    names = schema.names
    if earlier:
        earlier.preprocessing.task.check_target(selection)
        wanted = [field.name for field in earlier.preprocessing.task.fields]
        for name in wanted:  # a fault is found here, where a message can name the other fields
            Chunk.at(1, pa.RecordBatch.from_pylist([], schema)).column(name)
    else:
        wanted = selection.target_fields(names)
    exposure = earlier and earlier.preprocessing.task.exposure
    also = [selection.weight_field(names) or "", selection.exposure_field(names) or ""]
    also += [exposure.name] if exposure else []
    also += [one_field("split by", options.split_by, names)] if options.split_by else []
    return wanted, also


def _totals(
    chunks: list[Chunk], selection: Selection, task: Task | None, held_out: Rule, comm: Communicator
) -> tuple[Array, Array]:
    """For the training rows and then the others: the size of each stratum, and their weight."""
    counts, weights = np.zeros((2, task.stratum_count if task else 1), int), np.zeros(2)
    for chunk in chunks:
        side, name = held_out(chunk).astype(int), selection.weight_field(chunk.columns.schema.names)
        np.add.at(counts.ravel(), side * counts.shape[1] + splitting.strata_of(task, chunk), 1)
        own = row_weights(name, chunk, Problems(chunk.ordinals)) if name else None
        weights += np.bincount(side, own, minlength=2)
    return pooling.summed(counts, comm), pooling.summed(weights, comm)


def _inputs(
    chunks: list[Chunk],
    selection: Selection,
    task: Task,
    held_out: Rule,
    blueprint: Blueprint,
    earlier: Member | None,
    comm: Communicator,
) -> tuple[Preprocessing, list[str]]:
    """The first worker fits the encoders to a sample, and the others help it to count."""
    sample, is_whole = samples.of_rows(chunks, comm)
    count: Counter = (lambda _: {}) if is_whole else partial(tallies, chunks, held_out, comm)
    if comm.rank:
        count([])
        stored, advice = pooling.of_first(None, comm)
        return Preprocessing.from_json(stored), advice
    ordinals = ordinals_of(sample)
    places = np.flatnonzero(~np.concatenate(list(map(held_out, sample))))
    training = Subset(places[np.argsort(ordinals[places], kind="stable")], len(ordinals))
    found, advice = fit_inputs(sample, selection, training, task, blueprint, earlier, count)
    if comm.size > 1:
        pooling.of_first([found.to_json(), advice], comm)
    return found, advice


def _of_targets(selection: Selection, schema: pa.Schema) -> Selection:
    unknown = unknown_values(schema, selection)
    entries = [
        f"{name}: {', '.join(map(quoted, unknown[name]))}"
        for name in selection.target_fields(schema.names)
        if unknown.get(name)
    ]
    return dataclasses.replace(selection, unknown="; ".join(entries))


def _no_weight(selection: Selection, side: str) -> DataError:
    return DataError(
        f'Field "{selection.weight}": expected a weight above 0 among the {side}, received none.'
    )
