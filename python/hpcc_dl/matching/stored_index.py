"""An index that is stored inside its model, so that it never meets another model's vectors.

It is plain arrays and JSON, in a safetensors file. Nothing in it depends on FAISS's version.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors

from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.data import pooling
from hpcc_dl.errors import ModelError, OptionError, check_format
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import index
from hpcc_dl.matching.hits import Vectors
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.matching.vectors import Vectoriser, with_distances
from hpcc_dl.models.model import Model
from hpcc_dl.progress import Listener
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import SCALARS, elements, kind_of
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.selection import one_field
from hpcc_dl.records.source import Chunk, ordinals_of

FORMAT = 1
_REMEMBERED = ("most", "metric", "layer", "fields", "query_fields")


def with_index(
    model: Model,
    chunks: Iterable[Chunk],
    key: str,
    options: NearestOptions,
    comm: Communicator,
    listener: Listener,
) -> Model | None:
    """Every worker calls this together, with its own candidates. The first is given the model."""
    keys: list[Chunk] = []

    def noting_keys() -> Iterator[Chunk]:
        for chunk in chunks:
            keys.append(Chunk(chunk.ordinals, pa.record_batch({key: _keys(chunk, key)})))
            yield chunk

    vectoriser = Vectoriser(Scorer(model, options), options, has_defaults=True)
    rows = vectoriser.of_side("candidates", noting_keys(), comm, listener).gathered(comm)
    keys = pooling.pooled(keys, comm)
    if comm.rank:
        return None
    order = (ordinals := ordinals_of(keys)).argsort()
    labels = pa.chunked_array([chunk.column(key) for chunk in keys], pa.string())
    labels = labels.take(order[ordinals[order].searchsorted(rows.ordinals)]).combine_chunks()
    content, lengths = elements(labels.cast(pa.binary()))
    own = index.Index(rows)
    if not options.exact and len(rows) > index.EXACT_CANDIDATES:
        # The candidates stand in for the queries to come, and each of them first finds itself.
        own = own.with_cells(rows, options.most + 1, SINGLE_PROCESS)
    arrays = {"vectors": rows.values, "centres": own.centres, "cells": own.cells}
    arrays |= {"keys": content.to_numpy(), "key_lengths": lengths}
    settings = {name: getattr(options, name) for name in _REMEMBERED}
    facts = {"format": FORMAT, "probes": own.probes, "settings": settings}
    return dataclasses.replace(model, index=serialization.of_arrays(arrays, facts))


def _keys(chunk: Chunk, key: str) -> pa.Array:
    """As text. A string loses only its padding, so that it still equals its record's in ECL."""
    column = chunk.column(name := one_field("key", key, chunk.columns.schema.names))
    if (kind := kind_of(column.type)) not in (*SCALARS, "data"):
        raise OptionError(f'key: expected a field of one value, but "{name}" is a {kind}.')
    return pc.utf8_rtrim(column.fill_null(""), " ") if kind == "string" else as_labels(column)


class StoredIndex:
    def __init__(self, content: bytes) -> None:
        try:
            arrays, facts = serialization.arrays_in(content)
            check_format("The model's index", facts["format"], FORMAT)
            self._options = NearestOptions.of(facts["settings"])
            rows = Vectors(np.arange(len(arrays["vectors"])), arrays["vectors"])
            self._index = index.Index(rows, facts["probes"], arrays["centres"], arrays["cells"])
            self._keys, self._bounds = arrays["keys"], np.append(0, arrays["key_lengths"].cumsum())
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The model's index cannot be read: {error!r}.") from error

    def neighbours(
        self, scorer: Scorer, chunk: Chunk, most: int | None, exact: bool, keep_bad_rows: bool
    ) -> tuple[list[list[dict[str, Any]]], dict[int, str]]:
        """Each row's, and the problems of the rows that could not be looked up."""
        most = self._options.most if most is None else most
        options = dataclasses.replace(
            self._options, most=most, bad_rows="skip" if keep_bad_rows else "fail"
        )
        vectoriser = Vectoriser(scorer, options, has_defaults=True)
        queries, problems = vectoriser.of_chunk("queries", chunk)
        rows = self._index.rows
        if len(rows) and queries.width != rows.width:
            raise ModelError(
                f"The index is of another model: expected vectors of {queries.width:,} values, "
                f"found {rows.width:,}. Make it again with model.withIndex."
            )
        # Its cells were chosen to hold only so many neighbours.
        own = index.Index(rows) if exact or most > self._options.most else self._index
        hits = with_distances(own.search(queries, most), options.metric)
        found: dict[int, list[dict[str, Any]]] = {query: [] for query in chunk.ordinals.tolist()}
        for query, row, distance in hits.tolist():
            key = self._keys[self._bounds[row] : self._bounds[row + 1]].tobytes().decode()
            found[query].append(
                {"key": key, "ranking": len(found[query]) + 1, "distance": distance}
            )
        return list(found.values()), problems
