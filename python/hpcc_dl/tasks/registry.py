"""Lists the tasks, and finds the one for a stored model or for some target fields."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from hpcc_dl.config import COUNT_LOSSES, FitOptions, loss_name
from hpcc_dl.errors import DataError, OptionError, listing
from hpcc_dl.options import items
from hpcc_dl.records.columns import NUMERIC, elements, holds_integers, kind_of
from hpcc_dl.records.selection import Selection, resolve
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.binary import Binary
from hpcc_dl.tasks.counts import Amounts, Gamma, Poisson, Tweedie
from hpcc_dl.tasks.forecast import Forecast
from hpcc_dl.tasks.multiclass import Multiclass
from hpcc_dl.tasks.multilabel import Multilabel, flags_in_each
from hpcc_dl.tasks.multitask.selections import apart, lists_a_count
from hpcc_dl.tasks.multitask.task import Multitask
from hpcc_dl.tasks.reconstruction import Reconstruction
from hpcc_dl.tasks.regression import Regression
from hpcc_dl.tasks.single_label import class_names
from hpcc_dl.tasks.targets import TargetField, as_numbers, is_flag

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Binary, Multiclass, Multilabel, Regression, Reconstruction)
} | {task.name: task for task in (Poisson, Gamma, Tweedie, Forecast)}
WITHOUT_DATA: Task = Multiclass([], [], [])  # for a network that is built from its own sizes

# Integers are classes when there are this few different ones and each is seen often enough.
_MOST_INTEGER_CLASSES, _ROWS_A_CLASS = 50, 5


def from_json(name: str, stored: dict[str, Any]) -> Task:
    """The reverse of `dataclasses.asdict`."""
    if "tasks" in stored:
        tasks = list(map(from_json, items(name), stored["tasks"]))
        return Multitask(tasks, stored["weights"], stored["counts"])
    read: dict[str, Any] = {"fields": [TargetField(**field) for field in stored["fields"]]}
    if stored.get("exposure"):
        read["exposure"] = TargetField(**stored["exposure"])
    return TASKS[name](**stored | read)


def placeholder() -> Task:
    """For a model that only gives vectors, and predicts nothing."""
    return Regression([TargetField("(none)", "number", [])], [0.0], [1.0])


def needs_target(selection: Selection) -> bool:
    return selection.task != Reconstruction.name


def wants_numbers(selection: Selection, loss: str | None) -> bool:
    """Whether the user has said that the target is an amount, however few values it has."""
    named = selection.task or (loss or "").lower()
    return bool(selection.exposure or selection.time) or named in (Regression.name, *COUNT_LOSSES)


def as_amounts(selection: Selection) -> Selection:
    """For a network from elsewhere, whose output for a flag among numbers is no logit."""
    return replace(selection, task=selection.task or Regression.name)


def count_loss(options: FitOptions) -> str | None:
    """The loss, if it is one for counts and amounts. A power implies Tweedie's."""
    name = loss_name(options.loss) or (Tweedie.name if options.power else None)
    return name if name in COUNT_LOSSES else None


def with_loss(
    fields: list[TargetField],
    chunks: list[Chunk],
    selection: Selection,
    units: int | None,
    loss: str,
) -> Selection:
    """States the task that a loss for counts or amounts stands for, if the target can be one."""
    if len(fields) > 1:
        if lists_a_count(selection):
            return selection
        names = [own.task or Multiclass.name for own in apart(fields, chunks, selection)]
        names = names or [infer(fields, chunks, selection, units).name] * len(fields)
        stated = [
            loss if name == Regression.name and field.kind != "date" else name
            for field, name in zip(fields, names, strict=True)
        ]
        return replace(selection, task=", ".join(stated)) if loss in stated else selection
    kinds = [field.kind for field in fields]
    if selection.task not in (None, Regression.name) or selection.classes:
        return selection
    # Keras has a Poisson loss for classes too, which is meant if the network is made for them.
    is_open = loss == Poisson.name and not (selection.task or selection.exposure)
    if not fields or (is_open and (units or kinds != ["number"])):
        is_regression = bool(fields) and likely(fields, chunks, selection, units) is Regression
        return replace(selection, task=loss) if is_regression else selection
    return replace(selection, task=loss)


def fit(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
) -> Task:
    """`units` is the network's own output size, where it states one."""
    tasks, each = [], []
    for field, own in zip(fields, apart(fields, chunks, selection), strict=False):
        each.append(rows := _with_target(field, chunks))
        tasks.append(fit([field], rows, with_positive_class([field], rows, own, None), None))
    if tasks:
        return Multitask.of(tasks, each)
    return infer(fields, chunks, selection, units).fit(fields, chunks, selection, units)


def task_names(fields: list[TargetField], chunks: list[Chunk], selection: Selection) -> list[str]:
    """Each target's task, whatever faults their values may have."""
    pairs = zip(fields, apart(fields, chunks, selection), strict=False)
    each = [infer([field], chunks, own, None).name for field, own in pairs]
    return each or [infer(fields, chunks, selection, None).name] * len(fields)


def of_series(fields: list[TargetField], selection: Selection) -> Task:
    if not Forecast.accepts([field.kind for field in fields]):
        raise OptionError(
            f'target: expected numbers to forecast, but "{fields[0].name}" is a {fields[0].kind}.'
        )
    return Forecast.fit(fields, [], selection, None)


def infer(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
) -> type[Task]:
    """The one task that the fields share."""
    if not fields and needs_target(selection):
        raise OptionError("target: expected the field to predict, or the task reconstruction.")
    task = TASKS[selection.task] if selection.task else likely(fields, chunks, selection, units)
    if selection.exposure and selection.task in (None, Regression.name):
        are_whole = (f.kind == "boolean" or holds_integers(f.read_all(chunks)) for f in fields)
        task = Poisson if all(are_whole) else Tweedie
    if selection.exposure and not issubclass(task, Amounts):
        raise OptionError(f"exposure: expected a count or an amount, but the task is {task.name}.")
    if not task.accepts([field.kind for field in fields]):
        described = listing(f'"{field.name}" (a {field.kind})' for field in fields)
        raise OptionError(f"The task {task.name} cannot have {described} as its target.")
    if issubclass(task, Regression) and selection.classes:
        raise OptionError("classes: a regression has none.")
    if task is Multiclass:
        labels = class_names(fields[0], fields[0].read_all(chunks), selection, units)
        return Binary if len(labels) == 2 else Multiclass
    return task


def with_positive_class(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
) -> Selection:
    """For a network that is yet to be trained, states which of two classes is the positive one."""
    if len(fields) != 1 or selection.classes:
        return selection
    # These numbers stand for a network's outputs, or are ML_Core's, whose order callers rely on.
    is_numbered = fields[0].kind == "number" and (units == 2 or selection.task == Multiclass.name)
    if is_numbered or infer(fields, chunks, selection, units) is not Binary:
        return selection
    task = Binary.fit(fields, chunks, selection, units)
    return task.with_positive_last(chunks).stating_classes(selection)


def check_same_task(task: Task, selection: Selection) -> None:
    """For a warm start."""
    task.check_target(selection)
    if selection.exposure and not task.exposure:
        raise OptionError("exposure: the starting model has none. Train a new model.")
    tasks, names = [part.task for part in task.parts] or [task], items(selection.task or "")
    names = [Binary.name] if task.parts and names == [Multilabel.name] else names
    names = names * len(tasks) if len(names) == 1 else names
    if names and (len(names) != len(tasks) or not all(map(_could_be, tasks, names))):
        raise OptionError(
            f"task: expected {task.name}, which is the starting model's, received {selection.task}."
        )


def check_one_task(
    heads: list[list[str]], fields: list[TargetField], chunks: list[Chunk], selection: Selection
) -> None:
    """A head of a few whole numbers may be meant as classes, but would be learnt as a number."""
    if len(heads) < 2 or selection.task or apart(fields, chunks, selection):
        return
    names = [field.name for field in fields]

    def predicted(head: list[str]) -> str:
        own = [fields[names.index(name)] for name in resolve("targets", head, names)]
        columns = [field.read_all(chunks) for field in own]
        if not Regression.accepts([field.kind for field in own]) or own[0].kind.startswith("set"):
            return "classes"
        if all(field.kind in NUMERIC for field in own) and all(map(is_flag, columns)):
            return "flags"
        are_real = all(map(_is_real, columns))
        is_regression = are_real or likely(own, chunks, selection, None) is Regression
        return "numbers" if is_regression else "classes"

    tasks = {", ".join(head): predicted(head) for head in heads}
    if set(tasks.values()) not in ({"numbers"}, {"flags"}):
        found = listing(f'{kind} for "{head}"' for head, kind in tasks.items())
        raise OptionError(
            "The network's heads: expected all of them to predict numbers, or all of them flags, "
            f"received {found}. Give the task regression, or a task for each target."
        )


def _with_target(field: TargetField, chunks: list[Chunk]) -> list[Chunk]:
    if rows := list(filter(len, (chunk.filter(~field.lacks(chunk)) for chunk in chunks))):
        return rows
    raise DataError(f'Field "{field.name}": expected a target, but no row has it.')


def _could_be(task: Task, name: str) -> bool:
    is_amount = name == Regression.name and isinstance(task, Amounts)
    return is_amount or TASKS[name].predicts == task.predicts


def likely(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, units: int | None
) -> type[Task]:
    field = fields[0]
    if len(fields) > 1:
        are_flags = all(f.kind in NUMERIC and is_flag(f.read_all(chunks)) for f in fields)
        return Multilabel if are_flags else Regression
    column = field.read_all(chunks)
    if field.kind.startswith("set"):
        are_values = _is_real(elements(column)[0]) and not flags_in_each(column)
        return Regression if are_values else Multilabel
    if field.kind == "date":
        column = pa.array(as_numbers(column), from_pandas=True)
    if kind_of(column.type) != "number" or selection.classes or is_flag(column):
        return Multiclass
    if not holds_integers(column):
        return Regression
    distinct = len(column.drop_null().unique())
    if units:
        return Multiclass if units > 1 or distinct <= 2 else Regression
    most = min(_MOST_INTEGER_CLASSES, len(column) // _ROWS_A_CLASS)
    return Multiclass if distinct <= max(2, most) else Regression


def _is_real(column: pa.Array) -> bool:
    is_decimal = pa.types.is_decimal(column.type)
    return bool(column.type.scale > 0 if is_decimal else pa.types.is_floating(column.type))
