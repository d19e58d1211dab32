"""Fits a model's preprocessing: first its task, then its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hpcc_dl.errors import OptionError
from hpcc_dl.models.model import Member
from hpcc_dl.networks import build, frameworks, growth
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.preprocessing import extending, leakage
from hpcc_dl.preprocessing.coverage import Coverage
from hpcc_dl.preprocessing.departures import departures
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pairs import fitting
from hpcc_dl.preprocessing.pairs.pairing import Pairing
from hpcc_dl.preprocessing.pipeline import (
    Counter,
    Preprocessing,
    arrange,
    fit_features,
    target_fields,
    wished_roles,
)
from hpcc_dl.preprocessing.sharing import with_shared_vocabularies
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, ordinals_of
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.tasks.base import Task

_SAMPLE_ROWS, _SAMPLE_BYTES = 2_000, 2**26
_ROWS_FOR_BINS = 50_000


def fit_task(
    chunks: list[Chunk], selection: Selection, blueprint: Blueprint, earlier: Member | None
) -> tuple[Task, list[str]]:
    """Gives the task, which is yet to be scaled or weighted, and any warnings.

    `chunks` has every class, but may be a sample of the rows with only the fields to predict.
    """
    if earlier is not None:
        registry.check_same_task(earlier.preprocessing.task, selection)
        return earlier.preprocessing.task.with_new_classes(chunks, selection)
    fields, units = target_fields(chunks[0].columns.schema, selection), blueprint.outputs
    registry.check_one_task(blueprint.heads, fields, chunks, selection)
    return registry.fit(fields, chunks, selection, units), []


def fit_inputs(
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    task: Task,
    blueprint: Blueprint,
    earlier: Member | None,
    count: Counter,
) -> tuple[Preprocessing, list[str]]:
    """Gives the whole preprocessing, and any warnings.

    `chunks` has every field, but may be a sample of the rows. Those to look at are `training`.
    """
    if earlier is not None:
        found, warnings = _extended(earlier, chunks, selection, training, task, count)
    else:
        reader, targets = frameworks.reader(blueprint), task.encode_all(chunks)
        fitted, warnings = [], []
        for feature, seen in fit_features(chunks, selection, training, reader, targets):
            if warning := leakage.warning(feature, seen):
                warnings.append(warning)
            fitted.append((feature, replace(seen)))  # a copy, without the rows that it has cached
        roles = wished_roles(chunks[0].columns.schema, selection)
        tallies = count(fitted)
        for place, (feature, seen) in enumerate(fitted):
            if tally := tallies.get(feature.name):
                whole = replace(seen, tally=tally)
                fitted[place] = feature.refitted(replace(whole), roles.get(feature.name)), whole
        features = with_shared_vocabularies(fitted, blueprint.twins, roles)
        found = arrange(features, task, blueprint.inputs)
        if selection.pairs:
            found, ignored = _with_pairing(found, fitted, chunks, selection, training, blueprint)
            warnings += ignored
        if blueprint.has("bins") or (blueprint.is_empty and build.is_table(found)):
            found = found.with_edges(next(_samples(chunks, training, _ROWS_FOR_BINS)))
    # A pairing compares new values as well as it does known ones, and has an answer for empty rows.
    paired = found.pairing.names if found.pairing else {}
    unpaired = [feature for feature in found.features if feature.name not in paired]
    coverage = Coverage.fit(unpaired, *_samples(chunks, training, _SAMPLE_ROWS))
    return replace(found, coverage=Coverage(coverage.settled) if paired else coverage), warnings


def _with_pairing(
    found: Preprocessing,
    fitted: list[tuple[Feature, Seen]],
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    blueprint: Blueprint,
) -> tuple[Preprocessing, list[str]]:
    task, roles = found.task, wished_roles(chunks[0].columns.schema, selection)
    if len(task.fields) != 1 or len(task.classes) != 2:
        raise OptionError(
            "pairs: expected one target of two classes, which says whether the records match, "
            f"received a {task.name} task."
        )
    if found.groups:
        raise OptionError("pairs: expected a network that does not name its inputs' fields.")
    sides = selection.sides([feature.name for feature in found.features])
    fields, warnings = fitting.paired_fields(fitted, sides, roles, task.encode_all(chunks))
    rows, reader = next(_samples(chunks, training, _ROWS_FOR_BINS)), frameworks.tokenizer(blueprint)
    pairing = fitting.fit(selection, fields, rows, task, reader, roles)
    keys = {name for own in sides.values() for name in own} - set(pairing.names)
    features = [feature for feature in found.features if feature.name not in keys]
    return replace(found, features=features, pairing=pairing), warnings


def _samples(chunks: list[Chunk], training: Subset, most: int) -> Iterator[Chunk]:
    """Some of the training rows, and some of the others."""
    table, order = pa.Table.from_batches([c.columns for c in chunks]), ordinals_of(chunks).argsort()
    others = Subset(order[~np.isin(order, training.positions)], len(table))
    most = np.clip(_SAMPLE_BYTES >> (table.nbytes // len(table)).bit_length(), 100, most)
    for rows in (training.thinned(most), others.thinned(most)):
        yield Chunk.at(1, pa.record_batch(list(map(rows.in_order, table.columns)), table.schema))


def _extended(
    earlier: Member,
    chunks: list[Chunk],
    selection: Selection,
    training: Subset,
    task: Task,
    count: Counter,
) -> tuple[Preprocessing, list[str]]:
    before = earlier.preprocessing
    warnings = departures(before, chunks[0].columns.schema, selection)
    # An input that is reconstructed is an output too, so it keeps its size.
    feeds = {name: feed for name, feed in before.feeds.items() if name not in before.reconstructed}
    is_keras = earlier.framework == "keras"
    growable = growth.growable_inputs(earlier.network, feeds) if is_keras else set()
    features, left_out = extending.with_new_values(
        before, chunks, selection, training, growable, count
    )
    pairing = before.pairing and Pairing.from_json(before.pairing.to_json(), features)
    return replace(before, features=features, tasks=[task], pairing=pairing), warnings + left_out
