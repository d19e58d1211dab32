"""Words the worst rows, and draws those that hold an image."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from PIL import Image

from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers, Task

_LONGEST_VALUE = 240
_THUMBNAIL = (192, 192)


@dataclass(frozen=True)
class Mistake:
    row: int
    actual: str
    predicted: str
    figure: float  # a classifier's confidence, or else the error
    values: list[str]  # of the fields that were asked for
    picture: str  # as a data URL, or ''


def describe(
    task: Task, features: Sequence[Feature], fields: list[str], rows: Chunk, answers: Answers
) -> list[Mistake]:
    actual, predicted, figures = task.mistakes(task.encode_all([rows]), answers)
    pictured = next(filter(picture_shape, features), None)
    pictures = _pictures(pictured, rows) if pictured else [""] * len(rows)
    return [
        Mistake(
            int(ordinal),
            _cut(actual[n]),
            _cut(predicted[n]),
            float(figures[n]),
            [_worded(rows.column(name)[n]) for name in fields],
            pictures[n],
        )
        for n, ordinal in enumerate(rows.ordinals)
    ]


def picture_shape(feature: Feature) -> tuple[int, ...] | None:
    """Height, width and channels, for a field that can be drawn."""
    feed = feature.encoder.feed
    if feed.kind != "array" or feed.dtype != "uint8" or feature.role == "uint8":
        return None
    shape = feed.shape
    if len(shape) == 1:  # pixels that were given no shape are most often a grey square
        side = math.isqrt(shape[0])
        return (side, side, 1) if side * side == shape[0] else None
    shape = shape if len(shape) > 2 else (*shape, 1)
    return shape if len(shape) == 3 and shape[2] <= 4 else None


def _worded(cell: pa.Scalar) -> str:
    value = cell.as_py()
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}"
    return "" if value is None else _cut(str(value))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"


def _pictures(feature: Feature, rows: Chunk) -> list[str]:
    """The images as the network saw them."""
    pictures = []
    for pixels in feature.encode(rows.column(feature.name), Problems(rows.ordinals)):
        pixels = pixels.reshape(picture_shape(feature))
        image = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
        image.thumbnail(_THUMBNAIL)
        png = io.BytesIO()
        image.save(png, "PNG")
        pictures.append(f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}")
    return pictures
