"""Finds the targets that training must refuse or skip, before it is sure of their task."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from hpcc_dl.config import COUNT_LOSSES
from hpcc_dl.errors import listing
from hpcc_dl.records.columns import Array, holds_integers
from hpcc_dl.records.labels import Vocabulary, as_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.classification import sorted_labels
from hpcc_dl.tasks.counts import Amounts
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multitask.selections import apart
from hpcc_dl.tasks.outliers import Outliers, stray_classes
from hpcc_dl.tasks.registry import infer, likely
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.targets import TargetField, flag_lacking_all


def outliers(
    fields: list[TargetField],
    rows: Chunk,
    counts: Array,
    selection: Selection,
    units: int | None,
    known: Task | None,
) -> list[Outliers]:
    """Finds the targets that look like mistakes. `known` is a model's task, if there is one."""
    if known:
        each = [replace(selection, task=None, classes="")] * len(known.parts)
    else:
        each = apart(fields, [rows], selection)
    if each:
        found = []
        for field, own in zip(fields, each, strict=True):
            has, part = ~field.lacks(rows), known and known.part(field.name).task
            if has.any():
                found += outliers([field], rows.filter(has), counts[has], own, None, part)
        return found
    if isinstance(known, Regression):
        return list(known.outliers(rows, counts))
    kinds = [field.kind for field in fields]
    may_stray = kinds in (["number"], ["string"]) and not (selection.classes or selection.exposure)
    if may_stray and (strays := _stray_classes(fields[0], rows, counts, selection, units, known)):
        return [strays]
    if known or not Regression.accepts(kinds):
        return []
    if not issubclass(task := infer(fields, [rows], selection, units), Regression):
        return []
    return list(task.fit(fields, [rows], selection, units).outliers(rows, counts))


def unusable(
    fields: list[TargetField], rows: Chunk, selection: Selection, known: Task | None
) -> list[Outliers]:
    """Finds the targets that are bad only for this task, so that they can be skipped."""
    each = [] if known else apart(fields, [rows], selection, are_whole=True)
    if len(fields) > 1 and not (known.parts if known else each):
        return [partial(flag_lacking_all, [field]) for field in fields]
    if known:
        tasks = [part.task for part in known.parts] or [known]
    else:
        tasks = [
            infer([field], [rows], own, None).fit([field], [rows], own, None)
            for field, own in zip(fields, each or [selection], strict=False)
            if own.exposure or own.task in COUNT_LOSSES
        ]
    return [partial(_flag_unusable, task) for task in tasks if isinstance(task, Amounts)]


def _flag_unusable(task: Task, chunk: Chunk, problems: Problems) -> None:
    with problems.among(has := ~task.fields[0].lacks(chunk)) as own:
        task.expected(chunk.filter(has), own)


def _stray_classes(
    field: TargetField,
    rows: Chunk,
    counts: Array,
    selection: Selection,
    units: int | None,
    known: Task | None,
) -> Outliers | None:
    """A few mistyped rows must not be what decides the task."""
    if selection.task not in (None, Binary.name):
        return None
    column = field.read(rows)
    is_stray = stray_classes(column, counts)
    if known:
        is_stray &= Vocabulary(known.classes).positions(column) < 0
    elif units and units > 2 and holds_integers(column):
        return None  # each is a position in the network's output
    if not is_stray.any():
        return None
    if likely([field], [rows.filter(~is_stray)], selection, units) is not Multiclass:
        return None
    usual, strays = listing(sorted_labels(field, column.filter(~is_stray))), column.filter(is_stray)

    def flag(chunk: Chunk, problems: Problems) -> None:
        values = field.read(chunk)
        problems.of_field(field.name).flag(
            np.asarray(pc.is_in(values, strays)),
            lambda i: (
                f"expected one of {usual}, as nearly every row has, received "
                f'"{as_labels(values[i : i + 1])[0]}".'
            ),
        )

    return flag
