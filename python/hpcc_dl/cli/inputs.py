"""Opens the files that the command line names, as records."""

import argparse
import dataclasses
from itertools import chain, islice
from pathlib import Path

from hpcc_dl.models.model import Model
from hpcc_dl.options import entries, items
from hpcc_dl.records import files
from hpcc_dl.records.columns import kind_of
from hpcc_dl.records.ecl.layout import fixed_size, parse
from hpcc_dl.records.ecl.packed import read_fixed_file
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, numbered
from hpcc_dl.tasks import registry


def open_records(
    path: Path, arguments: argparse.Namespace, selection: Selection, model: Model | None = None
) -> Records:
    """With a model, each column is read as the type that it had in training."""
    if _holds_pictures(path, arguments):
        return _open_pictures(path, selection, model)
    if model is None:
        kinds = _kinds_of_roles(selection, getattr(arguments, "split_by", None))
        return _open(path, arguments, selection, arguments.layout, kinds)
    return _open(path, arguments, selection, _layout(path, arguments, model), _kinds(model))


def open_unlabelled(arguments: argparse.Namespace, model: Model) -> Records:
    """Rows to score. A target among them is only passed on, so it may hold anything."""
    if _holds_pictures(arguments.file, arguments):
        return _open_pictures(arguments.file, Selection(), model, is_scoring=True)
    targets = {field.name: "string" for field in model.members[0].preprocessing.task.fields}
    layout = _layout(arguments.file, arguments, model)
    return _open(arguments.file, arguments, Selection(), layout, _kinds(model) | targets)


def open_training(
    arguments: argparse.Namespace, selection: Selection, model: Model | None
) -> tuple[Records, Records | None]:
    """The training rows, and any validation rows, whose columns are read as the former's were."""
    data = open_records(arguments.file, arguments, selection, model)
    if not arguments.validation:
        return data, None
    if _holds_pictures(arguments.validation, arguments):
        return data, _open_pictures(arguments.validation, data.selection, model)
    chunks = iter(data.chunks)
    head = list(islice(chunks, 1))
    kinds = {field.name: kind_of(field.type) for chunk in head for field in chunk.columns.schema}
    validation = _open(arguments.validation, arguments, selection, data.layout, kinds)
    return dataclasses.replace(data, chunks=chain(head, chunks)), validation


def _holds_pictures(path: Path, arguments: argparse.Namespace) -> bool:
    return not arguments.layout and files.holds_pictures(path)


def _open_pictures(
    path: Path, selection: Selection, model: Model | None, is_scoring: bool = False
) -> Records:
    """The subfolders are the target. The columns take the names that a model knows them by."""
    label, image = selection.target or "label", "image"
    is_labelled = registry.needs_target(selection)
    if model:
        preprocessing = model.members[0].preprocessing
        targets = [field.name for field in preprocessing.task.fields]
        label, is_labelled = selection.target or next(iter(targets), label), bool(targets)
        image = next((f.name for f in preprocessing.features if f.kind == "data"), image)
    if is_labelled:
        selection = dataclasses.replace(selection, target=label)
    elif not selection.features:
        selection = dataclasses.replace(selection, features=image)
    batches = files.read_pictures(path, label, image, is_labelled and not is_scoring)
    return Records(selection, numbered(batches))


def _open(
    path: Path,
    arguments: argparse.Namespace,
    selection: Selection,
    layout: str,
    kinds: dict[str, str],
) -> Records:
    if layout:
        return Records(selection, numbered(read_fixed_file(path, layout)), layout)
    hints = files.Hints(
        arguments.separator,
        arguments.decimal,
        arguments.encoding,
        items(arguments.missing),
        items(arguments.columns),
        arguments.date_order,
        arguments.format,
        as_text=[name for name, kind in kinds.items() if kind == "string"],
        as_numbers=[name for name, kind in kinds.items() if kind in ("number", "boolean")],
        used=_used(selection, arguments, kinds),
    )
    return Records(selection, numbered(files.read(path, hints)))


def _used(
    selection: Selection, arguments: argparse.Namespace, kinds: dict[str, str]
) -> list[str] | None:
    """The columns that the job reads, or None for all."""
    has_model = getattr(arguments, "model", None) or getattr(arguments, "start_from", None)
    if not has_model and not selection.features:
        return None
    named = (
        selection.features,
        selection.target,
        selection.weight,
        getattr(arguments, "split_by", None),
    )
    return [*kinds, *(name for listed in named for name in items(listed or ""))]


def _layout(path: Path, arguments: argparse.Namespace, model: Model) -> str:
    """The layout that was given, or else that of the training rows if this file may have it too."""
    if arguments.layout or arguments.format or files.format_of(path):
        return arguments.layout or ""
    layout = model.provenance.layout
    return layout if layout and fixed_size(parse(layout)) else ""


def _kinds(model: Model) -> dict[str, str]:
    features = [feature for member in model.members for feature in member.preprocessing.features]
    targets = model.members[0].preprocessing.task.fields
    return {each.name: each.kind for each in features} | {each.name: each.kind for each in targets}


def _kinds_of_roles(selection: Selection, split_by: str | None) -> dict[str, str]:
    """A column that is left out, or that the user calls a category, need not hold numbers."""
    roles = entries("roles", selection.roles, ";", "postcode: category")
    worded = [
        names for names, role in roles.items() if role.lower().startswith(("category", "text"))
    ]
    names = {name for listed in [*worded, selection.exclude] for name in items(listed)}
    # A field that only orders or weighs the rows is still read for its value.
    return dict.fromkeys(names - {selection.weight, split_by}, "string")
