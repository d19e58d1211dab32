"""Fits a model's preprocessing: first its task and the split, then its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks, growth
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.preprocessing import extending, leakage, splits
from hpcc_dl.preprocessing.coverage import Coverage
from hpcc_dl.preprocessing.departures import departures
from hpcc_dl.preprocessing.pipeline import (
    Preprocessing,
    arrange,
    fit_features,
    target_fields,
    wished_roles,
)
from hpcc_dl.preprocessing.sharing import with_shared_vocabularies
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection, one_field
from hpcc_dl.records.source import Chunk, ordinals_of
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task

_VALIDATION_SHARE = 0.1
_SAMPLE_ROWS, _SAMPLE_BYTES = 2_000, 2**26
_ROWS_FOR_BINS = 50_000


def fit_task(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
) -> tuple[Task, Array, list[str]]:
    """Gives the task, which rows are held out, and any warnings.

    `chunks` has every row in order, but may have only the fields to predict, weigh and split by.
    """
    warnings: list[str] = []
    if earlier is None:
        task, targets, held_out = _new_task(chunks, selection, options, blueprint)
    else:
        registry.check_same_task(earlier.preprocessing.task, selection)
        task, warnings = earlier.preprocessing.task.with_new_classes(chunks, selection)
        targets = task.encode_all(chunks) if task.classes else np.zeros(0)
        held_out = _split(chunks, task.strata(targets), options)
    if options.class_weights:
        task = task.with_class_weights(options.class_weights, targets, ~held_out)
    if options.threshold is not None:
        task = task.with_threshold(options.threshold)
    return task, held_out, warnings


def fit_inputs(
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    task: Task,
    blueprint: Blueprint,
    earlier: Member | None,
) -> tuple[Preprocessing, list[str]]:
    """Gives the whole preprocessing, and any warnings.

    `chunks` has every field, but may be a sample of the rows. Those to look at are `training`.
    """
    if earlier is not None:
        found, warnings = _extended(earlier, chunks, selection, training, task)
    else:
        reader, targets = frameworks.reader(blueprint), task.encode_all(chunks)
        fitted, warnings = [], []
        for feature, seen in fit_features(chunks, selection, training, reader, targets):
            if warning := leakage.warning(feature, seen):
                warnings.append(warning)
            fitted.append((feature, replace(seen)))  # a copy, without the rows that it has cached
        roles = wished_roles(chunks[0].columns.schema, selection)
        features = with_shared_vocabularies(fitted, blueprint.twins, roles)
        found = arrange(features, task, blueprint.inputs)
        if blueprint.has("bins"):
            found = found.with_edges(next(_samples(chunks, training, _ROWS_FOR_BINS)))
    coverage = Coverage.fit(found.features, *_samples(chunks, training, _SAMPLE_ROWS))
    return replace(found, coverage=coverage), warnings


def _samples(chunks: list[Chunk], training: Subset, most: int) -> Iterator[Chunk]:
    """Some of the training rows, and some of the others."""
    table, order = pa.Table.from_batches([c.columns for c in chunks]), ordinals_of(chunks).argsort()
    others = Subset(order[~np.isin(order, training.positions)], len(table))
    most = np.clip(_SAMPLE_BYTES >> (table.nbytes // len(table)).bit_length(), 100, most)
    for rows in (training.thinned(most), others.thinned(most)):
        yield Chunk.at(1, pa.record_batch(list(map(rows.in_order, table.columns)), table.schema))


def _extended(
    earlier: Member, chunks: list[Chunk], selection: Selection, training: Subset, task: Task
) -> tuple[Preprocessing, list[str]]:
    before = earlier.preprocessing
    warnings = departures(before, chunks[0].columns.schema, selection)
    # An input that is reconstructed is an output too, so it keeps its size.
    feeds = {name: feed for name, feed in before.feeds.items() if name not in before.reconstructed}
    is_keras = earlier.framework == "keras"
    growable = growth.growable_inputs(earlier.network, feeds) if is_keras else set()
    features, left_out = extending.with_new_values(before, chunks, selection, training, growable)
    return replace(before, features=features, tasks=[task]), warnings + left_out


def _new_task(
    chunks: list[Chunk], selection: Selection, options: FitOptions, blueprint: Blueprint
) -> tuple[Task, Array, Array]:
    fields, units = target_fields(chunks[0].columns.schema, selection), blueprint.outputs
    registry.check_one_task(blueprint.heads, fields, chunks, selection)
    task = registry.infer(fields, chunks, selection, units).fit(fields, chunks, selection, units)
    strata = task.strata(targets := task.encode_all(chunks))
    held_out = _split(chunks, strata, options)
    if strata is not None and not np.ptp(strata[~held_out]):
        raise DataError(
            f'Field "{fields[0].name}": expected two classes or more to train on, but the split '
            "holds out all but one. Use the stratified split."
        )
    return task.scaled(targets, ~held_out), targets, held_out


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
