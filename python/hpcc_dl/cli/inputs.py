"""Opens the files that the command line names, as records."""

import argparse
from pathlib import Path

from hpcc_dl.models.model import Model
from hpcc_dl.options import entries, items
from hpcc_dl.records import files
from hpcc_dl.records.packed import read_fixed_file
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, numbered


def open_records(
    path: Path, arguments: argparse.Namespace, selection: Selection, model: Model | None = None
) -> Records:
    """With a model, each column is read as the type that it had in training."""
    layout = arguments.layout
    if not layout and model and not files.has_known_suffix(path):
        layout = model.provenance.layout
    if layout:
        return Records(selection, numbered(read_fixed_file(path, layout)), layout)
    split_by = getattr(arguments, "split_by", None)
    kinds = _kinds(model) if model else _kinds_of_roles(selection, split_by)
    dialect = files.Dialect(
        arguments.separator,
        arguments.decimal,
        arguments.encoding,
        items(arguments.missing),
        items(arguments.columns),
        arguments.date_order,
    )
    batches = files.read(
        path,
        as_text=[name for name, kind in kinds.items() if kind == "string"],
        as_numbers=[name for name, kind in kinds.items() if kind in ("number", "boolean")],
        dialect=dialect,
    )
    return Records(selection, numbered(batches))


def _kinds(model: Model) -> dict[str, str]:
    preprocessing = model.member.preprocessing
    kinds = {feature.name: feature.kind for feature in preprocessing.features}
    return kinds | {field.name: field.kind for field in preprocessing.target.fields}


def _kinds_of_roles(selection: Selection, split_by: str | None) -> dict[str, str]:
    """A column that is left out, or that the user calls a category, need not hold numbers."""
    roles = entries("roles", selection.roles, ";", "postcode: category")
    worded = [
        names for names, role in roles.items() if role.lower().startswith(("category", "text"))
    ]
    names = {name for listed in [*worded, selection.exclude] for name in items(listed)}
    # A field that only orders or weighs the rows is still read for its value.
    return dict.fromkeys(names - {selection.weight, split_by}, "string")
