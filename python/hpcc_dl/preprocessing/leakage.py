"""Warns of features that make a model look better than it is."""

import numpy as np
import pyarrow as pa

from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.keys import FEWEST_ROWS, all_differ
from hpcc_dl.records import limits
from hpcc_dl.records.columns import Array, as_floats
from hpcc_dl.records.labels import distinct_labels
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.retyping import as_kind

_MOST_ROWS, _MOST_TARGETS = 20_000, 16


def warning(feature: Feature, seen: Seen) -> str | None:
    if (
        feature.role not in ("number", "category", "date", "name")
        or len(seen.training) < FEWEST_ROWS
    ):
        return None
    rows, name = seen.chosen(_MOST_ROWS), feature.name
    column, targets = seen.rows(rows), seen.targets
    # What differs in every row may be the best field to match by, so a pairing judges its own.
    may_be_key = not (seen.is_paired or feature.role == "date" or pa.types.is_floating(column.type))
    is_key = may_be_key and all_differ(column)
    if is_key and feature.is_constant:
        is_number = feature.role == "number"
        remedy = " If its size means something, give it the role number." if is_number else ""
        return f'Field "{name}" is different in every row, like a key, so it is ignored.{remedy}'
    if feature.role == "number":
        column = as_kind("number", column, Problems(rows.positions, keep=True))
    if targets is not None and _gives_away(column, feature.role, targets[rows.positions]):
        return (
            f'Field "{name}" gives the target away: it alone predicts every training row. '
            "Exclude it, unless it will be known when you score."
        )
    if is_key and feature.role == "number" and all_differ(seen.values):
        return (
            f'Field "{name}" is different in every row, like a key. '
            "Exclude it, unless its size means something."
        )
    return None


def _gives_away(column: pa.Array, role: str, targets: Array) -> bool:
    if targets.ndim > 1:
        parts = targets.T[:_MOST_TARGETS]
        return any(_gives_part_away(column, role, part.astype(float)) for part in parts)
    counts = np.bincount(targets)
    classes = np.count_nonzero(counts)
    if len(targets) - counts.max() < 5:
        return False  # so few rows outside the commonest class can fall apart by chance
    if role == "number":
        values = np.nan_to_num(as_floats(column), nan=-np.inf)
        order = np.argsort(values)
        changes, ties = np.diff(targets[order]) != 0, values[order][1:] == values[order][:-1]
        if (changes & ties).any():
            return False
        if changes.sum() == classes - 1:
            return True
    if len(column.unique()) > len(column) / 10:
        return False
    labels, codes = distinct_labels(column)
    return len(np.unique(codes * len(counts) + targets)) == len(labels)


def _gives_part_away(column: pa.Array, role: str, values: Array) -> bool:
    """One of several targets, which some rows may lack. Amounts are scaled, and so never whole."""
    column, values = column.filter(~np.isnan(values)), values[~np.isnan(values)]
    if len(values) < FEWEST_ROWS:
        return False
    if np.isin(values, np.arange(limits.CLASSES)).all():
        return _gives_away(column, role, values.astype(int))
    return role == "number" and _in_step(as_floats(column), values)


def _in_step(values: Array, targets: Array) -> bool:
    known = np.isfinite(values)
    values, targets = values[known], targets[known].astype(np.float64)
    if known.mean() < 0.9 or np.ptp(values) == 0 or np.ptp(targets) == 0:
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(values, targets)[0, 1]) > 0.9999)
