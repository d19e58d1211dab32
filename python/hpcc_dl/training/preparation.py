"""Takes records to the point where a network can train on them."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.records import advice, splits, tasks
from hpcc_dl.records.columns import Array
from hpcc_dl.records.encoding import encode_all
from hpcc_dl.records.preprocessing import (
    Examples,
    Preprocessing,
    arrange,
    fit_features,
    target_fields,
)
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.records.targets import Classes, Labels, Target, Values
from hpcc_dl.training.settings import FitOptions

_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Prepared:
    preprocessing: Preprocessing
    examples: Examples
    held_out: Array  # true for each of the examples that is kept for validation
    given_validation: Examples | None
    warnings: list[str]


def prepare(
    data: Records,
    validation: Records | None,
    options: FitOptions,
    outputs: int | None,
    earlier: Preprocessing | None = None,
    inputs: Sequence[Sequence[str]] = (),
) -> Prepared:
    """`outputs` and `inputs` are as the network states them. `earlier` is to be carried on with."""
    if validation is not None and (options.split or options.validation_share is not None):
        raise OptionError("split and validation share do not apply when validation rows are given.")
    chunks, selection = data.gather("train on"), data.selection
    share = _VALIDATION_SHARE if options.validation_share is None else options.validation_share
    share = share if validation is None else 0.0
    warnings: list[str] = []
    if earlier is None:
        preprocessing, held_out, warnings = _fit(chunks, selection, options, share, outputs, inputs)
    else:
        check_same_target(earlier.target, selection)
        preprocessing = earlier
        held_out = _split(chunks, _codes(earlier.target, chunks), options, share)
    examples = encode_all(preprocessing, chunks, selection)
    target = preprocessing.target
    codes = examples.targets[~held_out] if examples.targets is not None else None
    target = tasks.with_class_weights(target, options.class_weights, codes)
    preprocessing = dataclasses.replace(
        preprocessing, target=tasks.with_threshold(target, options.threshold)
    )
    examples = _with_even_weights(examples, held_out, selection)
    given = None
    if validation is not None:
        check_same_target(target, validation.selection)
        try:
            given = encode_all(
                preprocessing, validation.gather("validate on"), validation.selection
            )
            given = _with_even_weights(given, np.zeros(len(given), bool), validation.selection)
        except DataError as error:
            raise DataError(f"In the validation rows: {error}") from error
    return Prepared(preprocessing, examples, held_out, given, warnings)


def check_same_target(target: Target, selection: Selection) -> None:
    names = [field.name for field in target.fields]
    with suppress(OptionError):
        if not selection.target or set(selection.target_fields(names)) == set(names):
            return
    raise DataError(
        f'target: the model predicts "{", ".join(names)}", but the data names "{selection.target}".'
    )


def _fit(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    share: float,
    outputs: int | None,
    inputs: Sequence[Sequence[str]],
) -> tuple[Preprocessing, Array, list[str]]:
    fields = target_fields(chunks[0].columns.schema, selection)
    task = tasks.infer_task(fields, chunks, selection, outputs)
    target: Classes | Labels | Values | None = None
    if task in ("binary", "multiclass"):
        target = tasks.fit_classes(fields[0], chunks, selection, outputs)
    elif task == "multilabel":
        target = tasks.fit_labels(fields, chunks, selection)
    codes = _codes(target, chunks)
    held_out = _split(chunks, codes, options, share)
    if codes is not None and not np.ptp(codes[~held_out]):
        raise DataError(
            f'Field "{fields[0].name}": expected two classes or more to train on, but the split '
            "holds out all but one. Use the stratified split."
        )
    if task == "regression":
        target = tasks.fit_values(fields, chunks, ~held_out)
    truth = codes if codes is not None or target is None else _encoded(target, chunks)
    features, warnings = [], []
    for feature, seen in fit_features(chunks, selection, ~held_out):
        features.append(feature)
        if warning := advice.warning(feature, seen, truth):
            warnings.append(warning)
    return arrange(features, target, inputs), held_out, warnings


def _codes(target: Target | None, chunks: list[Chunk]) -> Array | None:
    return _encoded(target, chunks) if isinstance(target, Classes) else None


def _encoded(target: Classes | Labels | Values, chunks: list[Chunk]) -> Array:
    return np.concatenate([target.encode(chunk, Problems(chunk.first)) for chunk in chunks])


def _with_even_weights(examples: Examples, held_out: Array, selection: Selection) -> Examples:
    """Scales the rows' weights to a mean of 1, so that their unit does not change the loss."""
    if (weights := examples.weights) is None:
        return examples
    for rows, side in ((~held_out, "rows"), (held_out, "rows held out for validation")):
        if rows.any() and not weights[rows].any():
            raise DataError(
                f'Field "{selection.weight}": expected a weight above 0 among the {side}, '
                "received none."
            )
    return dataclasses.replace(examples, weights=weights / weights[~held_out].mean())


def _split(chunks: list[Chunk], classes: Array | None, options: FitOptions, share: float) -> Array:
    rows = sum(map(len, chunks))
    if options.split == "stratified" and classes is None:
        raise OptionError("split: stratified needs a binary or multiclass target.")
    if not share:
        return np.zeros(rows, bool)
    if options.split_by:
        name = one_field("split by", options.split_by, chunks[0].columns.schema.names)
        column = pa.concat_arrays([chunk.column(name) for chunk in chunks])
        if options.split == "time":
            return splits.by_time(name, column, share)
        return splits.grouped(name, column, share, options.seed)
    strata = np.zeros(rows, int) if classes is None or options.split == "random" else classes
    return splits.stratified(strata, share, options.seed)
