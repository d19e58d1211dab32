"""A work item's models, and their form as the values of ML_Core's Layout_Model2 rows.

In order: the format; how many independents there are, and their numbers; for each dependent its
number, its model's size in bytes, and that model at six bytes a value; a CRC-32 of all these.
Six bytes make at most 15 digits, which a REAL8 keeps even through a text file.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from hpcc_dl.errors import ModelError, check_format
from hpcc_dl.records.columns import Array

FORMAT = 1
_BYTES_A_VALUE = 6


@dataclass(frozen=True)
class WorkItem:
    independents: Array  # their numbers, in the order of the networks' inputs
    models: dict[int, bytes]  # by the dependent's number


def to_values(item: WorkItem) -> Array:
    pieces = [np.array([FORMAT, len(item.independents)]), item.independents]
    for number, content in item.models.items():
        padded = np.frombuffer(content + bytes(-len(content) % _BYTES_A_VALUE), np.uint8)
        words = np.pad(padded.reshape(-1, _BYTES_A_VALUE), [(0, 0), (0, 8 - _BYTES_A_VALUE)])
        pieces += [np.array([number, len(content)]), words.view("<u8").ravel()]
    values = np.concatenate(pieces, dtype="<f8")
    return np.append(values, zlib.crc32(values.tobytes()))


def from_values(values: Array) -> WorkItem:
    if len(values) < 2 or values[-1] != zlib.crc32(values[:-1].tobytes()):
        raise ModelError(
            f"Expected a model from a DeepLearning learner's GetModel, received {len(values):,} "
            "rows that do not match its checksum. They are another learner's, or were filtered, "
            "altered or doubled."
        )
    check_format("The model", int(values[0]), FORMAT)
    words, models = values[:-1].astype("<u8"), {}
    independents, rest = np.split(words[2:], [int(words[1])])
    while len(rest):
        number, size = rest[:2].tolist()
        own, rest = np.split(rest[2:], [-(-size // _BYTES_A_VALUE)])
        models[number] = own.view(np.uint8).reshape(-1, 8)[:, :_BYTES_A_VALUE].tobytes()[:size]
    return WorkItem(independents, models)
