"""Works out the task from the target fields, and fits its target."""

import dataclasses
from contextlib import suppress

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError, listing, unknown
from hpcc_dl.options import POSITIVE, entries, items, unquote
from hpcc_dl.records import limits
from hpcc_dl.records.columns import (
    NUMERIC,
    SCALARS,
    Array,
    as_floats,
    as_labels,
    distinct_labels,
    elements,
    holds_integers,
    kind_of,
)
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, resolve
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.targets import (
    Classes,
    Labels,
    Target,
    TargetField,
    Values,
    read_values,
)

_CLASSES = {"binary", "multiclass"}
_LABEL_SETS = ("set of number", "set of boolean", "set of string")
# Integers are classes when there are this few different ones and each is seen often enough.
_MOST_INTEGER_CLASSES, _ROWS_A_CLASS = 50, 5


def infer_task(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, outputs: int | None
) -> str:
    """`outputs` is the network's own output size, where it states one."""
    if not fields:
        if selection.task != "reconstruction":
            raise OptionError("target: expected the field to predict, or the task reconstruction.")
        return "reconstruction"
    task = selection.task or _likely_task(fields, chunks, selection, outputs)
    kinds = [field.kind for field in fields]
    all_numeric = all(kind in NUMERIC for kind in kinds)
    one_scalar = len(kinds) == 1 and kinds[0] in SCALARS
    suits = {
        "binary": one_scalar,
        "multiclass": one_scalar,
        "multilabel": all_numeric or (len(kinds) == 1 and kinds[0] in _LABEL_SETS),
        "regression": all_numeric or kinds == ["set of number"],
        "reconstruction": False,
    }
    if not suits[task]:
        described = listing(f'"{field.name}" (a {field.kind})' for field in fields)
        raise OptionError(f"The task {task} cannot have {described} as its target.")
    if selection.classes and task == "regression":
        raise OptionError("classes: a regression has none.")
    return task


def class_names(field: TargetField, chunks: list[Chunk], selection: Selection) -> list[str]:
    return _stated_classes(selection) or _sorted_labels(field, _column(field, chunks))


def fit_classes(
    field: TargetField, chunks: list[Chunk], selection: Selection, outputs: int | None
) -> Classes:
    """Classes come from all the rows, so that a held-out row never has a label of its own."""
    column = _column(field, chunks)
    present = _sorted_labels(field, column)
    labels = _stated_classes(selection) or present
    if outputs and outputs > 1 and not selection.classes and holds_integers(column):
        numbered = [str(number) for number in range(outputs)]
        # Labels are positions in the network's output, unless they can only be names.
        if len(present) != outputs or set(present) == set(numbered):
            labels = numbered
    target = Classes([field], labels, [1.0] * len(labels))
    for chunk in chunks:
        target.encode(chunk, Problems(chunk.ordinals))
    if len(present) < 2:
        raise DataError(
            f'Field "{field.name}": expected two classes or more, but every row from 1 to '
            f"{len(column):,} is {present[0]}."
        )
    if selection.task == "binary" and len(labels) > 2:
        raise DataError(
            f'Field "{field.name}": expected two classes for a binary task, received '
            f"{len(labels):,}: {listing(labels)}."
        )
    return target


def fit_labels(fields: list[TargetField], chunks: list[Chunk], selection: Selection) -> Labels:
    if not fields[0].kind.startswith("set"):
        if selection.classes:
            raise OptionError("classes: the labels are the target fields' own names.")
        return Labels(fields, [field.name for field in fields], are_flags=True)
    column = _column(fields[0], chunks)
    if width := _flags_in_each(column):
        labels = _stated_classes(selection) or [str(place + 1) for place in range(width)]
        return Labels(fields, labels, are_flags=True)
    labels = _stated_classes(selection) or _sorted_labels(fields[0], elements(column)[0])
    if not labels:
        raise DataError(f'Field "{fields[0].name}": expected labels, but every set is empty.')
    return Labels(fields, labels)


def fit_values(fields: list[TargetField], chunks: list[Chunk], training: Array) -> Values:
    width = len(fields)
    if fields[0].kind.startswith("set"):
        width = max(1, int(np.median(elements(_column(fields[0], chunks))[1])))
    parts = [read_values(fields, width, chunk, Problems(chunk.ordinals)) for chunk in chunks]
    values = np.concatenate(parts)[training]
    # Rounding leaves a constant with a tiny deviation, so it is the range that tells.
    varies = np.ptp(values, axis=0) > 0
    if not varies.any():
        raise DataError(
            f'Field "{fields[0].name}": expected a target that varies, but every training row '
            f"is {values[0, 0]:g}."
        )
    return Values(
        fields, values.mean(axis=0).tolist(), np.where(varies, values.std(axis=0), 1).tolist()
    )


def with_new_classes(
    target: Target, chunks: list[Chunk], selection: Selection
) -> tuple[Target, list[str]]:
    """Puts the classes that a trained model lacks after its own. Gives any warnings too."""
    if (
        selection.task
        and selection.task != target.task
        and {selection.task, target.task} != _CLASSES
    ):
        raise OptionError(
            f"task: expected {target.task}, which is the starting model's, received "
            f"{selection.task}."
        )
    if not isinstance(target, Classes | Labels) or (
        isinstance(target, Labels) and target.are_flags
    ):
        return target, []
    field, old = target.fields[0], target.labels
    column = _column(field, chunks)
    present = _sorted_labels(field, elements(column)[0] if isinstance(target, Labels) else column)
    stated, known, met = _stated_classes(selection), set(old), set(present)
    new = [label for label in stated or present if label not in known]
    labels = old + new
    if len(labels) > (most := 2 if selection.task == "binary" else limits.CLASSES):
        raise DataError(
            f'Field "{field.name}": expected at most {most:,} classes with the starting model\'s, '
            f"received {len(labels):,}: {listing(labels)}."
        )
    warnings = []
    if new:
        warnings.append(f"The model gains classes, after its own {len(old):,}: {listing(new)}.")
    if stated != labels[: len(stated)] and known <= set(stated):
        warnings.append(f"classes: the starting model's keep their places: {listing(labels)}.")
    if absent := [label for label in old if label not in met]:
        warnings.append(
            f'Field "{field.name}": no row has these classes of the starting model, so it may '
            f"forget them: {listing(absent)}. Add some of their rows."
        )
    if new and isinstance(target, Classes):
        return Classes(target.fields, labels, target.weights + [1.0] * len(new)), warnings
    return dataclasses.replace(target, labels=labels), warnings


def check_one_task(
    heads: list[list[str]], fields: list[TargetField], chunks: list[Chunk], selection: Selection
) -> None:
    """Several heads share one loss, so a class among them would be learnt as a number."""
    if len(heads) < 2 or selection.task:
        return
    names = [field.name for field in fields]

    def predicted(head: list[str]) -> str:
        own = [fields[names.index(name)] for name in resolve("targets", head, names)]
        columns = [_column(field, chunks) for field in own]
        if any(field.kind not in NUMERIC for field in own):
            return "classes"
        if all(map(_is_flag, columns)):
            return "flags"
        are_real = all(pa.types.is_floating(column.type) for column in columns)
        is_regression = are_real or _likely_task(own, chunks, selection, None) == "regression"
        return "numbers" if is_regression else "classes"

    tasks = {", ".join(head): predicted(head) for head in heads}
    if set(tasks.values()) not in ({"numbers"}, {"flags"}):
        found = listing(f'{kind} for "{head}"' for head, kind in tasks.items())
        raise OptionError(
            "The network's heads: expected all of them to predict numbers, or all of them flags, "
            f"received {found}. Train a model for each, or give the task regression."
        )


def with_class_weights(target: Target, wanted: str, codes: Array | None) -> Target:
    """Applies `balanced` or `yes: 10, no: 1`, and moves the threshold to where they put it."""
    if not wanted:
        return target
    if not isinstance(target, Classes) or codes is None:
        raise OptionError(f"class weights: expected a task with classes, received {target.task}.")
    if wanted.lower() == "balanced":
        counts = np.bincount(codes, minlength=target.width)
        weights = np.where(counts, len(codes) / (target.width * counts.clip(1)), 1.0).tolist()
    else:
        weights = [1.0] * target.width
        for quoted, text in entries("class weights", wanted, ",", "yes: 10").items():
            if (label := unquote(quoted)) not in target.labels:
                raise OptionError(unknown("class weights: the class", label, target.labels))
            weights[target.labels.index(label)] = POSITIVE.parse(f"the weight of {label}", text)
    threshold = weights[0] / sum(weights) if target.width == 2 else target.threshold
    return dataclasses.replace(target, weights=weights, threshold=threshold)


def with_threshold(target: Target, threshold: float | None) -> Target:
    if threshold is None:
        return target
    if not isinstance(target, Classes | Labels) or target.task == "multiclass":
        raise OptionError(
            f"threshold: expected a binary or multilabel task, received {target.task}."
        )
    return dataclasses.replace(target, threshold=threshold)


def _likely_task(
    fields: list[TargetField], chunks: list[Chunk], selection: Selection, outputs: int | None
) -> str:
    field = fields[0]
    if len(fields) > 1:
        are_flags = all(f.kind in NUMERIC and _is_flag(_column(f, chunks)) for f in fields)
        return "multilabel" if are_flags else "regression"
    column = _column(field, chunks)
    if field.kind.startswith("set"):
        are_values = pa.types.is_floating(column.type.value_type) and not _flags_in_each(column)
        return "regression" if are_values else "multilabel"
    if field.kind != "number" or selection.classes or _is_flag(column):
        return "multiclass"
    if not holds_integers(column):
        return "regression"
    distinct = len(column.drop_null().unique())
    if outputs:
        return "multiclass" if outputs > 1 or distinct <= 2 else "regression"
    most = min(_MOST_INTEGER_CLASSES, len(column) // _ROWS_A_CLASS)
    return "multiclass" if distinct <= max(2, most) else "regression"


def _is_flag(column: pa.Array) -> bool:
    values = as_floats(column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _flags_in_each(sets: pa.Array) -> int:
    """The length of sets that are a flag for each label, such as [0, 1, 1], or else 0."""
    content, lengths = elements(sets)
    if kind_of(content.type) not in NUMERIC or not _is_flag(content):
        return 0
    width = int(np.median(lengths))
    # Sets of the labels 0 and 1 differ in length, and none is longer than two.
    return width if width > 2 or (lengths == 2).all() or content.type == pa.bool_() else 0


def _column(field: TargetField, chunks: list[Chunk]) -> pa.Array:
    return pa.concat_arrays([field.read(chunk) for chunk in chunks])


def _sorted_labels(field: TargetField, column: pa.Array) -> list[str]:
    distinct = column.unique()
    if len(distinct) > limits.CLASSES:
        raise DataError(
            f'Field "{field.name}": expected at most {limits.CLASSES:,} classes, received '
            f"{len(distinct):,}. Is it the right target?"
        )
    labels = as_labels(distinct.sort())
    return [label for label in distinct_labels(labels)[0].to_pylist() if label]


def _stated_classes(selection: Selection) -> list[str]:
    labels = items(selection.classes)
    if len(set(labels)) < len(labels) or "" in labels:
        raise OptionError(f'classes: expected each class once, received "{selection.classes}".')
    return labels


def check_same_target(target: Target, selection: Selection) -> None:
    names = [field.name for field in target.fields]
    with suppress(OptionError):
        if not selection.target or set(selection.target_fields(names)) == set(names):
            return
    raise DataError(
        f'target: the model predicts "{", ".join(names)}", but the data names "{selection.target}".'
    )
