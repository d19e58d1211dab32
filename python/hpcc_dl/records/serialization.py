"""Rows and arrays as bytes, to pass between workers. Reading them runs no code."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk

_ORDINALS, _JSON = " ordinals", " json"  # no field has such a name


def of_chunks(chunks: list[Chunk]) -> bytes:
    if not chunks:
        return b""
    batches = [chunk.columns.append_column(_ORDINALS, pa.array(chunk.ordinals)) for chunk in chunks]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def chunks_in(messages: Iterable[bytes]) -> list[Chunk]:
    return [
        Chunk(batch[_ORDINALS].to_numpy(), batch.drop_columns(_ORDINALS))
        for message in filter(None, messages)
        for batch in pa.ipc.open_stream(message)
    ]


def of_arrays(arrays: Mapping[str, Array], facts: Any = None) -> bytes:
    """`facts` is anything that JSON holds."""
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    laid_out = {name: np.require(values, requirements="C") for name, values in arrays.items()}
    return safetensors.numpy.save({**laid_out, _JSON: text})


def arrays_in(message: bytes) -> tuple[dict[str, Array], Any]:
    arrays = safetensors.numpy.load(message)
    facts = json.loads(arrays.pop(_JSON).tobytes())
    return arrays, facts
