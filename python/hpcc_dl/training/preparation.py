"""Takes records to the point where a network can train on them."""

import ctypes
import dataclasses
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.records import advice, splits, tasks
from hpcc_dl.records.columns import Array
from hpcc_dl.records.preprocessing import (
    Examples,
    Preprocessing,
    fit_features,
    reconstruction_of,
    target_fields,
)
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.records.targets import Classes, Target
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
) -> Prepared:
    """`outputs` is the network's stated output size, and `earlier` a model's to carry on with."""
    if validation is not None and (options.split or options.validation_share is not None):
        raise OptionError("split and validation share do not apply when validation rows are given.")
    chunks, selection = data.gather("train on"), data.selection
    share = _VALIDATION_SHARE if options.validation_share is None else options.validation_share
    share = share if validation is None else 0.0
    warnings: list[str] = []
    if earlier is None:
        preprocessing, held_out, warnings = _fit(chunks, selection, options, share, outputs)
    else:
        check_same_target(earlier.target, selection)
        preprocessing = earlier
        held_out = _split(chunks, _codes(earlier.target, chunks), options, share)
    examples = _encode(preprocessing, chunks, selection)
    target = preprocessing.target
    codes = examples.targets[~held_out] if examples.targets is not None else None
    target = tasks.with_class_weights(target, options.class_weights, codes)
    preprocessing = Preprocessing(
        preprocessing.features, tasks.with_threshold(target, options.threshold)
    )
    if examples.weights is not None:
        if not (mean := examples.weights[~held_out].mean()):
            raise DataError(
                f'Field "{selection.weight}": expected a weight above 0, received none.'
            )
        examples = dataclasses.replace(examples, weights=examples.weights / mean)
    given = None
    if validation is not None:
        check_same_target(target, validation.selection)
        try:
            given = _encode(preprocessing, validation.gather("validate on"), validation.selection)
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
) -> tuple[Preprocessing, Array, list[str]]:
    fields = target_fields(chunks[0].columns.schema, selection)
    task = tasks.infer_task(fields, chunks, selection, outputs)
    target: Target | None = None
    if task in ("binary", "multiclass"):
        target = tasks.fit_classes(fields[0], chunks, selection, outputs)
    elif task == "multilabel":
        target = tasks.fit_labels(fields, chunks, selection)
    truth = _codes(target, chunks)
    held_out = _split(chunks, truth, options, share)
    if task == "regression":
        target = values = tasks.fit_values(fields, chunks, ~held_out)
        truth = np.concatenate([values.encode(chunk, Problems(chunk.first)) for chunk in chunks])
    features, warnings = [], []
    for feature, seen in fit_features(chunks, selection, ~held_out):
        features.append(feature)
        if warning := advice.warning(feature, seen, truth):
            warnings.append(warning)
    return Preprocessing(features, target or reconstruction_of(features)), held_out, warnings


def _codes(target: Target | None, chunks: list[Chunk]) -> Array | None:
    if not isinstance(target, Classes):
        return None
    return np.concatenate([target.encode(chunk, Problems(chunk.first)) for chunk in chunks])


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


def _encode(preprocessing: Preprocessing, chunks: list[Chunk], selection: Selection) -> Examples:
    """Empties `chunks` as it goes, so that the data is never in memory twice."""
    rows, start = sum(map(len, chunks)), 0
    weight_field = selection.weight_field(chunks[0].columns.schema.names)
    feeds = preprocessing.feeds
    inputs = {name: np.empty((rows, *feed.shape), feed.dtype) for name, feed in feeds.items()}
    targets, weights = [], []
    while chunks:
        part = preprocessing.examples(chunks.pop(0), weight_field)
        for name, values in part.inputs.items():
            inputs[name][start : start + len(part)] = values
        targets += [] if part.targets is None else [part.targets]
        weights += [] if part.weights is None else [part.weights]
        start += len(part)
        _release_freed_memory()
    return Examples(
        inputs, *(np.concatenate(parts) if parts else None for parts in (targets, weights))
    )


def _release_freed_memory() -> None:
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # a C library other than glibc
        ctypes.CDLL(None).malloc_trim(0)
