"""Opens the files that the command line names, as records."""

import argparse
import dataclasses
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from hpcc_dl.cli import expected
from hpcc_dl.cli.expected import Expected
from hpcc_dl.models.model import Model
from hpcc_dl.options import items, quoted
from hpcc_dl.records import files, series
from hpcc_dl.records.ecl.layout import fixed_size, parse
from hpcc_dl.records.ecl.packed import read_fixed_file
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records, numbered
from hpcc_dl.tasks import registry


def open_records(
    path: Path, arguments: argparse.Namespace, selection: Selection, model: Model | None = None
) -> Records:
    """With a model, each column is read as it was in training."""
    if _holds_pictures(path, arguments):
        return _open_pictures(path, selection, model)
    if model is None:
        columns = expected.of_roles(selection, getattr(arguments, "split_by", None))
        data = _open(path, arguments, selection, arguments.layout, columns)
        return series.of_flat(data, items(selection.series)) if selection.time else data
    told = expected.of_roles(selection, None) if getattr(arguments, "by", None) else {}
    columns = told | expected.of_features(model) | expected.of_targets(model)
    data = _open(path, arguments, selection, _layout(path, arguments, model), columns)
    if not (own := model.members[0].preprocessing.windowing):
        return data
    keys = selection.series or ", ".join(map(quoted, own.key_names))
    selection = dataclasses.replace(selection, time=selection.time or own.time.name, series=keys)
    return series.of_flat(dataclasses.replace(data, selection=selection), own.key_names)


def open_unlabelled(
    arguments: argparse.Namespace, model: Model, columns: dict[str, Expected] | None = None
) -> Iterator[tuple[Chunk, pa.RecordBatch]]:
    """Rows to score, each also as the file has it. A target among them may hold anything."""
    path, columns = arguments.file, columns or expected.of_features(model)
    if _holds_pictures(path, arguments):
        chunks = _open_pictures(path, Selection(), model, is_scoring=True).chunks
    elif layout := _layout(path, arguments, model):
        chunks = _open(path, arguments, Selection(), layout, columns).chunks
    else:
        first = 1
        for values, verbatim in files.read_batches(path, _hints(arguments, Selection(), columns)):
            yield Chunk.at(first, values), verbatim
            first += values.num_rows
        return
    yield from ((chunk, chunk.columns) for chunk in chunks)


def open_training(
    arguments: argparse.Namespace, selection: Selection, model: Model | None
) -> tuple[Records, Records | None]:
    """The training rows, and any validation rows, whose columns are read as the former's were."""
    data = open_records(arguments.file, arguments, selection, model)
    if not arguments.validation:
        return data, None
    if _holds_pictures(arguments.validation, arguments):
        return data, _open_pictures(arguments.validation, data.selection, model)
    if model:
        return data, open_records(arguments.validation, arguments, selection, model)
    chunks = iter(data.chunks)
    head = list(islice(chunks, 1))
    columns = expected.of_rows(head[0].columns) if head else {}
    if selection.features:
        named = files.Hints(used=_named(selection, arguments))
        columns = {name: column for name, column in columns.items() if named.is_used(name)}
    validation = _open(arguments.validation, arguments, selection, data.layout, columns)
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
    columns: dict[str, Expected],
) -> Records:
    if layout:
        return Records(selection, numbered(read_fixed_file(path, layout)), layout)
    return Records(selection, numbered(files.read(path, _hints(arguments, selection, columns))))


def _hints(
    arguments: argparse.Namespace, selection: Selection, columns: dict[str, Expected]
) -> files.Hints:
    def of_kind(*kinds: str) -> list[str]:
        return [name for name, column in columns.items() if column.kind in kinds]

    has_model = getattr(arguments, "model", None) or getattr(arguments, "start_from", None)
    names_fields = selection.features or selection.time
    is_all_known = has_model or names_fields or not all(c.is_strict for c in columns.values())
    is_amount = registry.wants_numbers(selection, getattr(arguments, "loss", None))
    used = [name for name, column in columns.items() if column.is_strict]
    return files.Hints(
        arguments.separator,
        arguments.decimal,
        arguments.encoding,
        items(arguments.missing),
        items(arguments.columns),
        arguments.date_order,
        arguments.format,
        arguments.earliest_year,
        as_text=of_kind("string"),
        as_numbers=of_kind("number", "boolean"),
        as_dates=of_kind("date"),
        used=used + _named(selection, arguments) if is_all_known else None,
        notations={name: column.notation for name, column in columns.items()},
        target="" if has_model or is_amount else selection.target.strip(),
        classes=items(selection.classes),
        is_classification=bool(selection.classes or selection.task),
        prefixes=selection.prefixes,
    )


def _named(selection: Selection, arguments: argparse.Namespace) -> list[str]:
    """The fields that the flags name. A nested record's name stands for its members too."""
    named = [selection.features, selection.target, selection.weight, selection.exposure]
    named += [getattr(arguments, flag, None) or "" for flag in ("split_by", "by")]
    named += [selection.time, selection.series, selection.known, selection.past, selection.fixed]
    names = items(",".join(named))
    return [*names, *(f"{name}." for name in names)]


def _layout(path: Path, arguments: argparse.Namespace, model: Model) -> str:
    """The layout that was given, or else that of the training rows if this file may have it too."""
    if arguments.layout or arguments.format or files.format_of(path):
        return arguments.layout or ""
    layout = model.provenance.layout
    return layout if layout and fixed_size(parse(layout)) else ""
