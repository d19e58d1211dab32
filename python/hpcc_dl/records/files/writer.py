"""Writes rows as CSV that loses nothing of a value, and is safe to open in a spreadsheet."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from hpcc_dl.records.files.simple_types import simplified

_FORMULA = r"\s*[-=+@\t\r]"
_DIGIT = r"\d(?:[eE][-+]?\d)?"
# These start like formulas, but can neither call a function nor name a cell.
_HARMLESS = "|".join(
    [
        rf"[-+][$€£¥₹]?[.,]?{_DIGIT}(?:{_DIGIT}|[.,'\pZ]|,[-+])*(?:[%$€£¥₹°]|°?\pL{{1,3}})?",
        r"[-+](?i:inf|infinity)",
        r"\+(?:[ ().-]*\d){7,}",  # a phone number
        r"-+",
    ]
)
_NEEDS_NO_QUOTES = r"^(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?)?$"
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def write_csv(batches: Iterable[pa.RecordBatch], out: TextIO) -> None:
    """Writes a header and then each batch as it arrives. Open `out` with `newline=""`."""
    for position, batch in enumerate(batches):
        if position == 0:
            names = _quoted(_guarded(pa.array(batch.schema.names, pa.string())))
            out.write(",".join(names.to_pylist()) + "\n")
        lines = pc.binary_join_element_wise(*map(_cells, batch.columns), ",")
        out.write("\n".join([*lines.to_pylist(), ""]))


def unescaped(text: pa.Array) -> pa.Array:
    """Takes a guarding apostrophe away again, for when such a file is read."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'('*{_FORMULA})", r"\1")


def _cells(values: pa.Array) -> pa.Array:
    values = simplified(values, _exactly)
    text = _as_text(values).fill_null("")
    if types.is_primitive(values.type):
        return text
    is_text = pc.invert(pc.match_substring_regex(text, _NEEDS_NO_QUOTES))
    return pc.replace_with_mask(text, is_text, _quoted(_guarded(text.filter(is_text))))


def _guarded(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before whatever a spreadsheet would run."""
    if not (runs := pc.match_substring_regex(text, f"^{_FORMULA}")).true_count:
        return text
    runs = pc.and_not(runs, pc.match_substring_regex(text, f"^ *(?:{_HARMLESS}) *$"))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _quoted(text: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")


def _exactly(values: pa.Array) -> pa.Array:
    """Decimals and times as text with all their digits. A duration is in seconds."""
    kind = values.type
    if types.is_duration(kind):
        ticks, decimals = values.view(pa.int64()).to_pylist(), _DECIMALS[kind.unit]
        return _in_full(
            None if n is None else Decimal(n).scaleb(-decimals).normalize() for n in ticks
        )
    if types.is_decimal(kind):
        return _in_full(values.to_pylist())
    try:
        text = values.cast(pa.string())
    except pa.ArrowInvalid:  # this machine does not know the time zone
        in_utc = values.cast(pa.timestamp(kind.unit)).cast(pa.string())
        text = pc.binary_join_element_wise(in_utc, "Z", "")
    return pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")


def _in_full(numbers: Iterable[Decimal | None]) -> pa.Array:
    return pa.array([None if number is None else f"{number:f}" for number in numbers], pa.string())


def _as_text(values: pa.Array) -> pa.Array:
    kind = values.type
    if types.is_nested(kind):
        # By way of text, a float32's 0.1 stays 0.1 and does not become 0.10000000149011612.
        rows = values.cast(_float32_as(pa.string(), kind)).cast(_float32_as(pa.float64(), kind))
        texts = [
            None if row is None else json.dumps(row, ensure_ascii=False, default=_spelled)
            for row in rows.to_pylist()
        ]
        return pa.array(texts, pa.string())
    if types.is_binary(kind) or types.is_fixed_size_binary(kind):
        return pa.array([None if v is None else v.hex() for v in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def _float32_as(replacement: pa.DataType, kind: pa.DataType) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct([(field.name, _float32_as(replacement, field.type)) for field in kind])
    if types.is_nested(kind):
        return pa.list_(_float32_as(replacement, kind.value_type))
    return replacement if types.is_float32(kind) else kind


def _spelled(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
