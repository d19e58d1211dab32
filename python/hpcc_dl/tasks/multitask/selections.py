"""Decides whether several targets need a task each, and what the user's words mean for each."""

from dataclasses import replace

import numpy as np

from hpcc_dl.config import COUNT_LOSSES
from hpcc_dl.errors import OptionError
from hpcc_dl.options import entries, items, pieces, quoted, unquote
from hpcc_dl.records.columns import NUMERIC, SCALARS, as_floats
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.targets import TargetField, is_flag

_OF_CLASSES = (Binary.name, Multiclass.name)


def apart(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, are_whole: bool = False
) -> list[Selection]:
    """One for each target, or none if they are all numbers or all flags, and so share a task.

    A shared task needs every target of every row. `are_whole` promises to skip the other rows.
    """
    names = items(selection.task or "")
    if len(names) > 1 and len(names) != len(fields):
        raise OptionError(
            f"task: expected one, or one for each of the {len(fields)} targets, received "
            f"{len(names)}."
        )
    if len(fields) < 2 or any(field.kind not in SCALARS for field in fields):
        if len(names) > 1:
            raise OptionError("task: expected one, since a set cannot be among several targets.")
        return []
    classes = _classes_by_field(fields, selection)
    if selection.task in (None, Regression.name, Multilabel.name):
        is_lacking = not are_whole and any(f.lacks(c).any() for f in fields for c in chunks)
        names = _likely(fields, chunks, selection, classes)
        is_shared = len(set(names)) == 1 and Multiclass.name not in names
        if is_shared and not (is_lacking or selection.exposure or classes):
            return []
    names *= len(fields) // len(names)
    with_classes = [f.name for f, name in zip(fields, names, strict=True) if name in _OF_CLASSES]
    if selection.classes and not classes:
        if len(with_classes) != 1:
            example = f"{fields[0].name}: a, b; {fields[1].name}: c, d"
            raise OptionError(
                f'classes: expected each target\'s after its name, as in "{example}".'
            )
        classes = {with_classes[0]: selection.classes}
    plain = [*_OF_CLASSES, *[Regression.name] * lists_a_count(selection)]
    exposed = [f for f, n in zip(fields, names, strict=True) if n not in plain and f.kind != "date"]
    if selection.exposure and not exposed:
        raise OptionError("exposure: expected a count or an amount among the targets.")
    return [
        replace(
            selection,
            target=quoted(field.name),
            task=None if name == Multiclass.name and not selection.task else name,
            classes=classes.get(field.name, ""),
            exposure=selection.exposure if field in exposed else "",
        )
        for field, name in zip(fields, names, strict=True)
    ]


def lists_a_count(selection: Selection) -> bool:
    """If so, a `regression` beside it is a plain one, whatever the exposure and the loss."""
    return any(name in COUNT_LOSSES for name in items(selection.task or ""))


def _likely(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, classes: dict[str, str]
) -> list[str]:
    """Here a number is an amount however few values it has, unless those are 0 and 1."""
    if selection.task:
        return [Binary.name if selection.task == Multilabel.name else Regression.name] * len(fields)
    values = {f.name: f.read_all(chunks) for f in fields if f.kind in NUMERIC}
    flags = {name for name, column in values.items() if is_flag(column)}
    if len(flags) == len(fields):
        are_counts = (selection.exposure and field.kind == "number" for field in fields)
        return [Regression.name if is_count else Binary.name for is_count in are_counts]

    def task_of(field: TargetField) -> str:
        if field.name in flags and np.isin((0, 1), as_floats(values[field.name])).all():
            return Binary.name
        is_named = field.kind == "string" or field.name in classes
        return Multiclass.name if is_named else Regression.name

    return list(map(task_of, fields))


def _classes_by_field(fields: list[TargetField], selection: Selection) -> dict[str, str]:
    """From `classes` such as "tier: low, high; churned: no, yes". A plain list gives none."""
    names, (first, *rest) = [field.name for field in fields], pieces(selection.classes, ":") or [""]
    if not rest or unquote(first).lower() not in map(str.lower, names):
        return {}
    given = entries("classes", selection.classes, ";", "churned: stayed, left")
    return {one_field("classes", name, names): labels for name, labels in given.items()}
