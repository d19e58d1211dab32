"""What a model, or the training rows, lead the reader to expect of each column of a file."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from hpcc_dl.models.model import Model
from hpcc_dl.options import entries, items
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.dates import Date
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.records.columns import FLOAT_DIGITS, kind_of, notation_of
from hpcc_dl.records.files import EVERY_WORD, Notation, words_among
from hpcc_dl.records.selection import Selection

_KINDS_OF_ROLES = {"category": "string", "text": "string", "name": "string", "date": "date"}
# This many spreads from the centre stand in for a range that was not recorded.
_SPREADS = 3


@dataclass(frozen=True)
class Expected:
    kind: str = ""
    """Nothing leaves it to the file."""
    notation: Notation = field(default_factory=Notation)
    is_strict: bool = True
    """Whether a cell that does not fit the others is refused. If not, they are all text."""


def of_roles(selection: Selection, split_by: str | None) -> dict[str, Expected]:
    """A column that is left out, or that the user calls a category, need not hold numbers."""
    kinds = {
        name: kind
        for names, role in entries("roles", selection.roles, ";", "postcode: category").items()
        for start, kind in _KINDS_OF_ROLES.items()
        if role.lower().startswith(start)
        for name in items(names)
    } | dict.fromkeys([*items(selection.exclude), *items(selection.series)], "string")
    # A field that only orders or weighs the rows is still read for its value.
    valued = {selection.weight.lower(), selection.exposure.lower(), (split_by or "").lower()}
    return {name: Expected(kind) for name, kind in kinds.items() if name.lower() not in valued}


def of_rows(batch: pa.RecordBatch) -> dict[str, Expected]:
    """From the first of the training rows."""
    found = {}
    for each, column in zip(batch.schema, batch.columns, strict=True):
        kind, notation = kind_of(each.type), Notation.of(notation_of(each))
        if kind == "string" and notation.numbers:  # one side of a pair, with some mistyped
            found[each.name] = Expected("", notation)
        elif kind == "string":
            found[each.name] = Expected(kind, _with_labels(notation, column.unique().to_pylist()))
        elif column.null_count < len(column) or notation.numbers or notation.years:
            found[each.name] = Expected(kind, notation)
        else:
            found[each.name] = Expected(is_strict=False)
    return found


def of_features(model: Model) -> dict[str, Expected]:
    if own := model.members[0].preprocessing.windowing:
        keys = {key.name: Expected("string", Notation(values=EVERY_WORD)) for key in own.keys}
        time = Expected("date" * (own.time.kind == "date"), Notation.of(own.time.notation))
        fields = {each.name: _of_feature(each) for each in own.features}
        return fields | keys | {own.time.name: time}
    # A field counts if any member of an ensemble learnt from it.
    ordered = sorted(model.features, key=lambda feature: not feature.is_constant)
    found = {feature.name: _of_feature(feature) for feature in ordered}
    for pairing in filter(None, (member.preprocessing.pairing for member in model.members)):
        found |= {side.name: _of_side(side, f.kind) for f in pairing.fields for side in f.sides}
    if exposure := model.members[0].preprocessing.task.exposure:
        found[exposure.name] = Expected("number", Notation.of(exposure.notation))
    return found


def of_targets(model: Model) -> dict[str, Expected]:
    task = model.members[0].preprocessing.task
    return {
        each.name: Expected(
            each.kind, _with_labels(Notation.of(each.notation), task.part(each.name).task.classes)
        )
        if each.kind == "string"
        else Expected(each.kind, Notation.of(each.notation))
        for each in task.fields
    }


def _of_feature(feature: Feature) -> Expected:
    encoder, notation = feature.encoder, Notation.of(feature.notation)
    if isinstance(encoder, Category):
        # Codes that were numbers are read as numbers only where that loses nothing of them.
        is_long = any(len(label) > FLOAT_DIGITS for label in encoder.vocabulary)
        is_text = feature.kind == "string" or feature.role == "name"
        kind = "string" if is_text or (feature.kind == "number" and is_long) else ""
        return Expected(kind, _with_labels(notation, encoder.vocabulary), is_strict=False)
    if feature.is_constant:
        return Expected(is_strict=False)
    if isinstance(encoder, Number | Date) and feature.unknown:
        notation = replace(notation, missing=[*(notation.missing or ()), *feature.unknown])
    if isinstance(encoder, Date):
        years = [int(1970 + days // 365.2425) for days in _range(encoder)]
        order = notation.date_order or encoder.order or None
        notation = replace(notation, years=notation.years or years, date_order=order)
        return Expected("date", notation)
    if isinstance(encoder, Number) and encoder.spread > 0:
        notation = replace(notation, numbers=notation.numbers or _range(encoder))
    if feature.kind == "string":
        notation = replace(notation, values=notation.values or ())
    return Expected(feature.kind, notation)


def _of_side(side: Feature, kind: str) -> Expected:
    """A number or a date may be mistyped."""
    own, notation = _of_feature(side), Notation.of(side.notation)
    if kind == "text" and side.kind == "string" and not notation.numbers:
        return Expected("string", replace(notation, values=notation.values or ()))
    return Expected(own.kind * (kind == "vector"), own.notation, is_strict=False)


def _with_labels(notation: Notation, labels: list[str]) -> Notation:
    """A word such as NA is a value if it is among the labels, and is otherwise missing."""
    seen = () if notation.values == EVERY_WORD else notation.values or ()
    return replace(notation, values=[*seen, *words_among(labels)])


def _range(encoder: Number | Date) -> tuple[float, float]:
    return encoder.centre - _SPREADS * encoder.spread, encoder.centre + _SPREADS * encoder.spread
