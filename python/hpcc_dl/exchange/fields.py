"""The inputs of an exported file: one for each field, as near to the records as a tensor can be."""

import re
from dataclasses import dataclass

import numpy as np

from hpcc_dl.preprocessing.encoders.arrays import Vector
from hpcc_dl.preprocessing.encoders.base import Encoder
from hpcc_dl.preprocessing.encoders.dates import Date
from hpcc_dl.preprocessing.encoders.numbers import UNSCALED, Number
from hpcc_dl.preprocessing.features import Feature, Sequence
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array

# An exported file's own parts, whose names no input may have.
ENCODING, NETWORK, ANSWER = "encoding", "network", "answer"
OUTPUTS = ("outputs", "reconstruction_error")
_PRECISION = 1e-3  # of a field's spread
_AS_IT_IS = Number(1.0, UNSCALED, marks_missing=False)


@dataclass(frozen=True)
class Input:
    name: str  # in the file, where few characters are allowed
    field: str  # `parent.field` for one of a child dataset's
    feature: Feature
    shape: tuple[int, ...]  # of a row
    dtype: str

    def sample(self, rows: int, rng: np.random.Generator) -> Array:
        """Values that the field might have."""
        encoder, size = self.feature.encoder, (rows, *self.shape)
        if isinstance(encoder, Number | Date):
            values = _around([encoder.centre], [encoder.spread], size, rng)
            if is_in_two_parts(encoder):
                values[..., 1] = rng.random(size[:-1])
            return values
        if isinstance(encoder, Vector):
            return _around(encoder.centres, encoder.spreads, size, rng)
        if self.dtype == "float32":
            return rng.random(size, np.float32).round()
        values = rng.integers(0, encoder.feed.codes or 256, size).astype(self.dtype)
        if encoder.feed.kind == "tokens":  # padding follows the last token
            is_token = np.arange(size[1]) <= rng.integers(0, size[1], (rows, 1))
            return values.clip(1) * is_token
        return values


def inputs_of(preprocessing: Preprocessing) -> list[Input]:
    inputs: list[Input] = []
    taken = {ENCODING, NETWORK, ANSWER, *OUTPUTS}

    def add(field: str, feature: Feature, steps: tuple[int, ...] = ()) -> None:
        name = input_name(field, taken, f"field_{len(inputs) + 1}")
        shape, dtype = _form(feature)
        inputs.append(Input(name, field, feature, (*steps, *shape), dtype))

    for feature in preprocessing.features:
        add(feature.name, feature)
        if isinstance(feature.encoder, Sequence):
            for member in feature.encoder.members:
                add(f"{feature.name}.{member.name}", member, (feature.encoder.length,))
    if exposure := preprocessing.task.exposure:
        add(exposure.name, Feature(exposure.name, "number", "exposure", [], _AS_IT_IS))
    return inputs


def input_name(field: str, taken: set[str], otherwise: str = "field") -> str:
    """A name that a file allows, which it adds to those that are taken."""
    name = re.sub(r"\W+", "_", field, flags=re.ASCII).strip("_") or otherwise
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def is_in_two_parts(encoder: Encoder) -> bool:
    """Whether a value needs two float32s, whose sum it is, to keep the digits that matter."""
    if isinstance(encoder, Number):
        return bool(0 < encoder.spread * _PRECISION < np.spacing(np.float32(abs(encoder.centre))))
    return isinstance(encoder, Date) and encoder.has_times


def _form(feature: Feature) -> tuple[tuple[int, ...], str]:
    feed = feature.encoder.feed
    if is_in_two_parts(feature.encoder):
        return (2,), "float32"
    if feed.kind == "array":
        return feed.shape, "uint8" if feed.dtype == "uint8" else "float32"
    shape = feed.shape[:1] if feed.kind in ("tokens", "steps") else ()
    return shape, "int32" if feed.codes else "float32"


def _around(
    centres: list[float], spreads: list[float], size: tuple[int, ...], rng: np.random.Generator
) -> Array:
    # Unscaled values may be ids, and one between 0 and the median is surely in range.
    values = (
        rng.random(size) * centres if UNSCALED in spreads else rng.normal(centres, spreads, size)
    )
    return values.astype(np.float32)
