"""Fits a model's preprocessing: first its target and the split, then its inputs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks, growth
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.preprocessing import extending, leakage, splits
from hpcc_dl.preprocessing.departures import departures
from hpcc_dl.preprocessing.pipeline import Preprocessing, arrange, fit_features, target_fields
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import fitting
from hpcc_dl.tasks.fitting import check_same_target
from hpcc_dl.tasks.targets import Classes, Labels, Reconstruction, Target, Values

_VALIDATION_SHARE = 0.1


def fit_target(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
) -> tuple[Target, Array, list[str]]:
    """Gives the target, which rows are held out, and any warnings.

    `chunks` has every row in order, but may have only the fields to predict, weigh and split by.
    """
    warnings: list[str] = []
    if earlier is None:
        target, codes, held_out = _new_target(chunks, selection, options, blueprint)
    else:
        check_same_target(earlier.preprocessing.target, selection)
        target, warnings = fitting.with_new_classes(earlier.preprocessing.target, chunks, selection)
        codes = _codes(target, chunks)
        held_out = _split(chunks, codes, options)
    if isinstance(target, Labels):  # finds the first bad row, which a sample of the rows may not
        _encoded(target, chunks)
    trained = None if codes is None else codes[~held_out]
    target = fitting.with_class_weights(target, options.class_weights, trained)
    return fitting.with_threshold(target, options.threshold), held_out, warnings


def fit_inputs(
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    target: Target,
    blueprint: Blueprint,
    earlier: Member | None,
) -> tuple[Preprocessing, list[str]]:
    """Gives the whole preprocessing, and any warnings.

    `chunks` has every field, but may be a sample of the rows. Those to look at are `training`.
    """
    if earlier is not None:
        return _carried_on(earlier, chunks, selection, training, target)
    truth = None if isinstance(target, Reconstruction) else _encoded(target, chunks)
    features, warnings = [], []
    for feature, seen in fit_features(chunks, selection, training, frameworks.reader(blueprint)):
        features.append(feature)
        if warning := leakage.warning(feature, seen, truth):
            warnings.append(warning)
    return arrange(features, target, blueprint.inputs), warnings


def _carried_on(
    earlier: Member, chunks: list[Chunk], selection: Selection, training: Subset, target: Target
) -> tuple[Preprocessing, list[str]]:
    before = earlier.preprocessing
    warnings = departures(before, chunks[0].columns.schema, selection)
    # An input that is reconstructed is an output too, so it keeps its size.
    feeds = {
        name: feed
        for name, feed in before.feeds.items()
        if feed.is_embedded or not isinstance(target, Reconstruction)
    }
    is_keras = earlier.framework == "keras"
    growable = growth.growable_inputs(earlier.network, feeds) if is_keras else set()
    features, left_out = extending.with_new_values(before, chunks, selection, training, growable)
    return replace(before, features=features, target=target), warnings + left_out


def _new_target(
    chunks: list[Chunk], selection: Selection, options: FitOptions, blueprint: Blueprint
) -> tuple[Target, Array | None, Array]:
    fields, outputs = target_fields(chunks[0].columns.schema, selection), blueprint.outputs
    fitting.check_one_task(blueprint.heads, fields, chunks, selection)
    task = fitting.infer_task(fields, chunks, selection, outputs)
    target: Target = Reconstruction([], 0)  # its width follows from the inputs
    if task in ("binary", "multiclass"):
        target = fitting.fit_classes(fields[0], chunks, selection, outputs)
    elif task == "multilabel":
        target = fitting.fit_labels(fields, chunks, selection)
    codes = _codes(target, chunks)
    held_out = _split(chunks, codes, options)
    if codes is not None and not np.ptp(codes[~held_out]):
        raise DataError(
            f'Field "{fields[0].name}": expected two classes or more to train on, but the split '
            "holds out all but one. Use the stratified split."
        )
    if task == "regression":
        target = fitting.fit_values(fields, chunks, ~held_out)
    return target, codes, held_out


def _codes(target: Target, chunks: list[Chunk]) -> Array | None:
    return _encoded(target, chunks) if isinstance(target, Classes) else None


def _encoded(target: Classes | Labels | Values, chunks: list[Chunk]) -> Array:
    return np.concatenate([target.encode(chunk, Problems(chunk.ordinals)) for chunk in chunks])


def _split(chunks: list[Chunk], classes: Array | None, options: FitOptions) -> Array:
    share = _VALIDATION_SHARE if options.validation_share is None else options.validation_share
    rows = sum(map(len, chunks))
    if options.split == "stratified" and classes is None:
        raise OptionError("split: stratified needs a binary or multiclass target.")
    names = chunks[0].columns.schema.names
    name = one_field("split by", options.split_by, names) if options.split_by else None
    if not share:
        return np.zeros(rows, bool)
    if name:
        column = pa.concat_arrays([chunk.column(name) for chunk in chunks])
        if options.split == "time":
            return splits.by_time(name, column, share)
        return splits.grouped(name, column, share, options.seed)
    strata = np.zeros(rows, int) if classes is None or options.split == "random" else classes
    return splits.stratified(strata, share, options.seed)
