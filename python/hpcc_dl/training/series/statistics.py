"""Fits what a forecasting model knows before training: its clock, its windows and its fields."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import pooling, samples, splitting
from hpcc_dl.errors import OptionError
from hpcc_dl.models.model import Member
from hpcc_dl.networks.description import Blueprint
from hpcc_dl.options import items
from hpcc_dl.preprocessing import roles
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.categories import MOST_ONE_HOT
from hpcc_dl.preprocessing.features import Feature, Wishes
from hpcc_dl.preprocessing.pipeline import (
    Preprocessing,
    target_fields,
    unknown_values,
    wished_roles,
)
from hpcc_dl.preprocessing.series import times
from hpcc_dl.preprocessing.series.clock import Clock
from hpcc_dl.preprocessing.series.reading import SeriesRows
from hpcc_dl.preprocessing.series.windowing import FIELD_KINDS, Windowing
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Role, Selection, resolve
from hpcc_dl.records.series import ungrouped
from hpcc_dl.records.source import Chunk, no_rows
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry
from hpcc_dl.training.series.splitting import split
from hpcc_dl.training.statistics import Statistics

_WINDOWS_A_ROOT = 64  # an epoch has this many for each in the square root of all the values
_SEASONS, _HORIZONS, _LEAST_LOOKBACK, _LONG_LOOKBACK = 8, 4, 32, 512
_PRETRAINED_LOOKBACK = 2_048


def check_options(options: FitOptions, has_validation_rows: bool) -> None:
    """Refuses those that mean nothing for series."""
    later = "validation is always on the latest times, whose share validationShare sets"
    reasons = {
        "validation": (has_validation_rows, later),
        "split": (options.split, later),
        "bad rows": (options.bad_rows != "fail", "a row without a target is a gap, and no fault"),
        "hold": (options.hold not in ("auto", "preload"), "each is held once, in memory"),
        "class weights": (options.class_weights, "they have no classes"),
        "threshold": (options.threshold is not None, "they have no classes"),
    }
    for name, why in ((name, why) for name, (is_given, why) in reasons.items() if is_given):
        raise OptionError(f"{name}: expected none for series, since {why}.")


def compute_statistics(
    chunks: list[Chunk],
    selection: Selection,
    options: FitOptions,
    blueprint: Blueprint,
    earlier: Member | None,
    comm: Communicator,
) -> Statistics:
    """The first worker fits a sample of whole series. An epoch's rows are windows."""
    if not (count := sum(comm.all_gather(sum(map(len, chunks))))):
        raise no_rows("train on")
    found = None
    for sample in pooling.joined(samples.of_rows(chunks, comm)[0]):
        sample = sample.take(sample.ordinals.argsort())
        fitted = _extended(earlier, selection) if earlier else _fitted(sample, selection, blueprint)
        fitted, windows, doubts = _split(fitted, sample, selection, options, count, not earlier)
        found = [fitted.to_json(), doubts, *(round(n * count / len(sample)) for n in windows)]
    stored, warnings, training, validation = pooling.of_first(found, comm)
    return Statistics(
        Preprocessing.from_json(stored),
        held_out=splitting.nothing,  # of whole series
        training_rows=training,
        rows=training + validation,
        mean_weight=1.0,
        rare_shares=[],
        warnings=warnings,
    )


def _extended(earlier: Member, selection: Selection) -> Preprocessing:
    if not earlier.preprocessing.windowing:
        raise OptionError("startFrom: expected a model that forecasts, since these are series.")
    earlier.preprocessing.task.check_target(selection)
    return earlier.preprocessing


def _fitted(sample: Chunk, selection: Selection, blueprint: Blueprint) -> Preprocessing:
    """All that follows from the times alone."""
    flat = ungrouped(sample)[0]
    schema, is_plain = flat.columns.schema, (blueprint.foreign or {}).get("type") == "pretrained"
    selection.check_series(schema.names)
    (target,), (time,), keys = (
        target_fields(schema, replace(selection, target=names))
        for names in (selection.target, selection.time, selection.series)
    )
    column = flat.column(time.name)
    is_dated, order = times.are_dates(time.name, column), times.order_of(time.name, column)
    rows = SeriesRows.of(sample, [key.name for key in keys], time.name, is_dated, order)
    assert rows.moments is not None
    clock = Clock.fit(rows.moments, rows.series, is_dated)
    horizon, season = selection.horizon or 1, selection.season or clock.season
    wanted = max(min(_SEASONS * season, _LONG_LOOKBACK), _HORIZONS * horizon, _LEAST_LOOKBACK)
    # A window that reaches its series' start tells its own time, which invites learning by heart.
    usual_length = np.median(np.maximum.reduceat(rows.steps(clock), rows.starts)) + 1
    wanted = _PRETRAINED_LOOKBACK if is_plain else min(wanted, usual_length / 2)
    lookback = season * max(2, round(wanted / season))
    windowing = Windowing(
        *(target, time, keys, [], [], [], clock, order, horizon, season, lookback),
        is_signed=False,
        cutoff=None,
        draws=1,
        is_plain=is_plain,
    )
    task = registry.of_series([target], replace(selection, season=season))
    return Preprocessing([], [task], windowing=windowing)


def _split(
    fitted: Preprocessing,
    sample: Chunk,
    selection: Selection,
    options: FitOptions,
    count: int,
    fits_fields: bool,
) -> tuple[Preprocessing, list[int], list[str]]:
    """Holds out the latest times, and reads the other fields as the earlier ones have them.

    Also gives the sample's windows to train on and its series to validate on, and any warnings.
    """
    assert fitted.windowing
    rows = fitted.windowing.rows(sample)
    panel, positions = fitted.windowing.panel(rows)
    windowing, warnings = split(fitted.windowing, panel, options.validation_share)
    windows_an_epoch = _WINDOWS_A_ROOT * math.sqrt(len(panel.observed) * count / len(sample))
    draws, stops = max(1, round(windows_an_epoch / count)), windowing.stops(panel)
    windows = int(np.clip(panel.counts(stops) - 1, 0, draws).sum())
    is_training = positions < stops[rows.series]
    is_signed = windowing.is_signed or bool((panel.values[positions[is_training]] < 0).any())
    windowing = replace(windowing, draws=draws, is_signed=is_signed)
    if fits_fields:
        known, past, fixed = (
            _features(name, rows.rows, is_training, selection) for name in FIELD_KINDS
        )
        windowing = replace(windowing, known=known, past=past, fixed=fixed)
    counts = [windows, int((panel.ends > stops).sum())]
    return replace(fitted, windowing=windowing), counts, warnings


def _features(
    argument: str, rows: Chunk, is_training: Array, selection: Selection
) -> list[Feature]:
    schema, found = rows.columns.schema, []
    wishes = Wishes(set(), wished_roles(schema, selection), unknown_values(schema, selection))
    training = Subset(np.flatnonzero(is_training), len(rows))
    for name in resolve(argument, items(getattr(selection, argument)), schema.names):
        column = pa.chunked_array([rows.column(name)])
        seen = Seen(schema.field(name), column, training, wishes.unknown[name])
        usual = Role("number" if roles.infer(seen) == "number" else "category")
        role = wishes.roles.get(name, usual)
        if role.name not in ("number", "category"):
            raise OptionError(
                f'Field "{name}": expected the role number or category in a series, '
                f"received {role.name}."
            )
        if role.name == "category":
            role = replace(role, vocabulary=min(role.vocabulary or MOST_ONE_HOT, MOST_ONE_HOT))
        found.append(Feature.fit(seen, role, wishes))
    return found
