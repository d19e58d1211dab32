"""Counts, in all the workers' training rows, the values that a sample of them could miss."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling, samples
from hpcc_dl.data.splitting import Rule
from hpcc_dl.preprocessing.encoders.base import Seen, Tally
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.records import spool
from hpcc_dl.records.labels import blank_out
from hpcc_dl.records.source import Chunk


def tallies(
    chunks: list[Chunk], held_out: Rule, comm: Communicator, fitted: Sequence[tuple[Feature, Seen]]
) -> dict[str, Tally]:
    """Every worker calls this together. The first has fitted a sample, and is given the tallies."""
    # Copies, so that the rows which each caches do not stay.
    seen = {feature.name: own for feature, own in fitted if feature.needs_tally(replace(own))}
    wanted = [asdict(feature) for feature, _ in fitted if feature.name in seen]
    training, found = [pa.array(~held_out(chunk)) for chunk in spool.skimmed(chunks)], {}
    for feature in map(Feature.from_json, pooling.of_first(wanted, comm)):
        sampled = []
        if isinstance(feature.encoder, Category):
            own = [_counted(replace(seen[feature.name]).values)] if seen else []
            sampled = pooling.broadcast(own, comm)
        parts = _parts(feature, chunks, training)
        for total in filter(len, pooling.reduced(parts, partial(_merged, sampled), comm)):
            found[feature.name] = Tally(total.columns[0], total.columns[1].to_numpy())
    return found


def _parts(feature: Feature, chunks: list[Chunk], training: list[pa.Array]) -> Iterator[Chunk]:
    for chunk, is_training in zip(spool.skimmed(chunks), training, strict=True):
        column = blank_out(chunk.column(feature.name).filter(is_training), feature.unknown)
        if len(column := feature.to_tally(column)):
            yield _counted(column)


def _counted(column: pa.Array) -> Chunk:
    return Chunk.at(1, pa.RecordBatch.from_struct_array(column.value_counts()))


def _merged(sampled: list[Chunk], tally: Chunk) -> Chunk:
    """Of too many values, it keeps those that sort first, and the sample's, which are the common.

    So the counts that are kept are exact, in whatever order the rows come.
    """
    coded = tally.column("values").dictionary_encode(null_encoding="encode")
    values = coded.dictionary
    counts = np.bincount(coded.indices.to_numpy(), tally.column("counts").to_numpy()).astype(int)
    is_kept = np.zeros(len(values), bool)
    is_kept[pc.sort_indices(values).to_numpy()[: samples.MOST_ROWS]] = True
    for common in sampled if not is_kept.all() else []:
        is_kept |= np.asarray(pc.is_in(values, common.column("values")))
    merged = pa.record_batch([values, counts], tally.columns.schema)
    return Chunk.at(1, merged).filter(is_kept)
