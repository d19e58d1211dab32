"""Fits the preprocessing and the split to the rows of all the workers.

The first worker is sent the target of every row, and whole rows up to a limit. Data within that
limit gives the very same encoders on any number of workers.
"""

import dataclasses
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl import machine
from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data.pooling import narrowed, pooled
from hpcc_dl.data.screening import Screening
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.data.store import Shard
from hpcc_dl.errors import DataError
from hpcc_dl.models.model import Member
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.options import quoted
from hpcc_dl.preprocessing.pipeline import Preprocessing, row_weights, target_fields, unknown_values
from hpcc_dl.preprocessing.splits import random_keys
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, no_rows, ordinals_of
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.training.preparation import fit_inputs, fit_task

_SAMPLE_BYTES = 256 * 2**20
_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Statistics:
    """What was learnt from all the rows before training: their encoding and their split."""

    preprocessing: Preprocessing
    training: Array  # the ordinals of the rows to train on, ascending
    rows: int  # with those that are held out
    mean_weight: float
    calibrates: bool  # whether the task wants its probabilities calibrated after training
    warnings: list[str]

    def shard(self, chunks: list[Chunk], selection: Selection) -> Shard:
        held_out = ~np.isin(ordinals_of(chunks), self.training)
        return Shard(chunks, selection, held_out, self.mean_weight)


class _Sample(NamedTuple):
    """Whole rows, in any order. All the first worker's are here: to thin is to copy."""

    chunks: list[Chunk]
    share: float  # that is to be looked at

    def among(self, training: Array) -> Subset:
        """The sampled rows that have these ordinals, in their records' order."""
        ordinals = ordinals_of(self.chunks)
        found = np.flatnonzero(np.isin(ordinals, training) & _is_drawn(ordinals, self.share))
        return Subset(found[np.argsort(ordinals[found], kind="stable")], len(ordinals))


def compute_statistics(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
    comm: Communicator,
) -> Statistics:
    """`earlier` is a trained network, to start from. Skipped outliers leave `chunks`."""
    if not any(comm.all_gather(sum(map(len, chunks)))):
        raise no_rows("train on")
    known, skipped = earlier.preprocessing.task if earlier else None, Skipped()
    Screening(selection, options.bad_rows, known, blueprint.outputs).apply(chunks, skipped, comm)
    found = _of_all_workers(chunks, selection, options, blueprint, earlier, comm)
    return dataclasses.replace(found, warnings=skipped.warnings(comm) + found.warnings)


def validation_shard(chunks: list[Chunk], selection: Selection, comm: Communicator) -> Shard:
    """Rows that were given to validate on."""
    weights = _weights(chunks, selection)
    rows, total = map(sum, zip(*comm.all_gather([len(weights), float(weights.sum())]), strict=True))
    if not rows:
        raise no_rows("validate on")
    if not total:
        raise _no_weight(selection, "rows")
    return Shard(chunks, selection, np.ones(len(weights), bool), total / rows, is_screened=False)


def _of_all_workers(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
    comm: Communicator,
) -> Statistics:
    rows = sum(comm.all_gather(sum(map(len, chunks))))
    if comm.size == 1 and _are_in_order(chunks):
        return _fit(chunks, _Sample(chunks, 1.0), selection, options, blueprint, earlier)
    every = _in_order(pooled([_narrowed(c, selection, options, earlier) for c in chunks], comm))
    sample = _sample(chunks, comm)
    message = b""
    if comm.rank == 0:
        found = _fit(every, sample, selection, options, blueprint, earlier)
        facts = [found.preprocessing.to_json(), found.mean_weight, found.calibrates, found.warnings]
        message = serialization.of_arrays({"training": found.training}, facts)
    arrays, (stored, *facts) = serialization.arrays_in(comm.broadcast(message))
    return Statistics(Preprocessing.from_json(stored), arrays["training"], rows, *facts)


def _fit(
    every: list[Chunk],
    sample: _Sample,
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
) -> Statistics:
    # What is said of the features names fields that `every` may lack.
    schema = sample.chunks[0].columns.schema
    narrow = selection if every is sample.chunks else _of_targets(selection, schema)
    if earlier is None:
        fields = target_fields(schema, selection)
        narrow = registry.with_positive_class(fields, every, narrow, blueprint.outputs)
    task, held_out, warnings = fit_task(every, narrow, options, blueprint, earlier)
    training = ordinals_of(every)[~held_out]
    preprocessing, advice = fit_inputs(
        sample.chunks, selection, sample.among(training), task, blueprint, earlier
    )
    weights = _weights(every, selection)
    for among, side in ((~held_out, "rows"), (held_out, "rows held out for validation")):
        if among.any() and not weights[among].any():
            raise _no_weight(selection, side)
    mean_weight = float(weights[~held_out].mean())
    calibrates, rows = task.needs_calibration(every), len(held_out)
    return Statistics(preprocessing, training, rows, mean_weight, calibrates, warnings + advice)


def _of_targets(selection: Selection, schema: pa.Schema) -> Selection:
    unknown = unknown_values(schema, selection)
    entries = [
        f"{name}: {', '.join(map(quoted, unknown[name]))}"
        for name in selection.target_fields(schema.names)
        if unknown.get(name)
    ]
    return dataclasses.replace(selection, unknown="; ".join(entries))


def _weights(chunks: list[Chunk], selection: Selection) -> Array:
    name = selection.weight_field(chunks[0].columns.schema.names) if chunks else None
    if name is None:
        return np.broadcast_to(1.0, sum(map(len, chunks)))
    return np.concatenate([row_weights(name, chunk, Problems(chunk.ordinals)) for chunk in chunks])


def _no_weight(selection: Selection, side: str) -> DataError:
    return DataError(
        f'Field "{selection.weight}": expected a weight above 0 among the {side}, received none.'
    )


def _are_in_order(chunks: list[Chunk]) -> bool:
    return all(before.ordinals[-1] < after.ordinals[0] for before, after in pairwise(chunks))


def _sample(chunks: list[Chunk], comm: Communicator) -> _Sample:
    sizes = comm.all_gather(sum(chunk.columns.nbytes for chunk in chunks))
    # A power of two, so that the encoders do not depend on the very moment's free memory.
    limit = min(_SAMPLE_BYTES, 2 ** comm.all_gather(machine.free_memory())[0].bit_length() // 16)
    share = limit / sum(sizes) if any(sizes[1:]) else 1.0
    thinned = (chunk.filter(_is_drawn(chunk.ordinals, share)) for chunk in chunks)
    return _Sample(pooled(thinned if comm.rank else chunks, comm), share)


def _is_drawn(ordinals: Array, share: float) -> Array:
    return np.asarray(random_keys(ordinals, seed=0) / 2.0**64 <= share)


def _narrowed(
    chunk: Chunk, selection: Selection, options: FitOptions, earlier: Member | None
) -> Chunk:
    names = chunk.columns.schema.names
    if earlier:
        earlier.preprocessing.task.check_target(selection)
        wanted = [field.name for field in earlier.preprocessing.task.fields]
        for name in wanted:  # a fault is found here, where a message can name the other fields
            chunk.column(name)
    else:
        wanted = selection.target_fields(names)
    wanted += [selection.weight_field(names) or ""]
    wanted += [one_field("split by", options.split_by, names)] if options.split_by else []
    return narrowed(chunk, wanted)


def _in_order(chunks: list[Chunk]) -> list[Chunk]:
    if not chunks:
        return []
    ordinals, table = ordinals_of(chunks), pa.Table.from_batches([c.columns for c in chunks])
    order = np.argsort(ordinals, kind="stable")
    if not table.num_columns:  # a reconstruction has no target
        return [Chunk(ordinals[order], pa.record_batch({" ": pa.nulls(len(order))}))]
    whole = table.combine_chunks()
    return [
        Chunk(ordinals[rows], pa.concat_batches(whole.take(rows).to_batches()))
        for rows in np.split(order, range(_CHUNK_ROWS, len(order), _CHUNK_ROWS))
    ]
