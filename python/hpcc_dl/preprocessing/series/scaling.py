"""Takes the unit, the level and the season out of windows, by their own history alone.

What is left is alike in series of any size, so one network can learn from them all.
"""

from typing import NamedTuple

import numpy as np

from hpcc_dl.records.columns import Array

FADING = 0.7  # how much a season counts, beside the one after it
UNSTEADY = 0.1  # of its own size: how much a series that has never changed is expected to
FINEST = 1e-6


class Scaled(NamedTuple):
    """A forecast is the `baseline`, plus the `scale` times what the network says."""

    inputs: Array
    baseline: Array  # [window, step]
    scale: Array  # [window, 1]. It is 0 where the history has only zeros.
    residuals: Array  # the history less its baseline, over the scale, with NaN in gaps


def width(lookback: int, season: int) -> int:
    return lookback + lookback // season + season + 3


def scaled(history: Array, last: Array, season: int, horizon: int) -> Scaled:
    """`history` has whole seasons, and `last` each window's latest value, however old."""
    scale = _scale(history, last, season)
    unit = np.where(scale > 0, scale, 1)
    values = ((history - last) / unit).astype(np.float32)
    profile, trust = _profile(values, season)
    seasons = values.shape[1] // season
    adjusted = values - np.tile(profile, seasons)
    level = mean(adjusted[:, -season:], 1, fading(season, 1 - 3 / (season + 3)))
    residuals = adjusted - level
    size = np.sqrt(np.square(profile).mean(1, keepdims=True))
    parts = [
        np.arcsinh(filled(residuals) / 2),
        np.isnan(values).reshape(-1, seasons, season).mean(2),
        profile / (1 + size),
        np.log1p(size),
        trust,
        np.arcsinh(last / unit + level) / 3,
    ]
    ahead = (level + profile)[:, np.arange(horizon) % season]
    return Scaled(np.hstack(parts, dtype=np.float32), last + scale * ahead, scale, residuals)


def mean(values: Array, axis: int, weights: Array | float = 1.0) -> Array:
    """Leaves out NaN, and is 0 where there is nothing else. It keeps the axis."""
    counts = (~np.isnan(values) * np.float32(weights)).sum(axis, keepdims=True)
    return (filled(values) * weights).sum(axis, keepdims=True) / np.maximum(counts, 1e-30)


def filled(values: Array) -> Array:
    """With 0 for NaN."""
    return np.where(np.isnan(values), 0, values)


def _scale(history: Array, last: Array, season: int) -> Array:
    """The mean change from one season to the next, or the best stand-in that a window has."""
    changes = abs(history[:, season:] - history[:, :-season])
    scale = mean(changes, 1)
    # A few changes may be small by chance.
    if len(rows := np.flatnonzero((changes > 0).sum(1) < 6)):
        own, latest = history[rows], last[rows]
        counts = np.maximum(1, (~np.isnan(own)).sum(1, keepdims=True))
        spread = mean(abs(own - mean(own, 1)), 1)
        spread = np.where(spread > 1e-12 * abs(latest), spread, UNSTEADY * abs(latest) / counts)
        seen = (~np.isnan(changes[rows])).sum(1, keepdims=True)
        scale[rows] = (scale[rows] * seen + 2 * spread) / (seen + 2)
    # A series that repeats itself but for rounding would be beyond float32.
    return np.maximum(scale, FINEST * mean(abs(history - last), 1))


def _profile(values: Array, season: int) -> tuple[Array, Array]:
    """A season's shape, drawn towards 0 as far as it may be noise, and the share that stays."""
    steps = np.arange(-values.shape[1], 0, dtype=np.float32)
    slope = mean(values[:, season:] - values[:, :-season], 1) / season
    level = (values - slope * steps).reshape(len(values), -1, season)
    weights = fading(level.shape[1], FADING)[:, None]
    level = level - mean(level - mean(level, 1, weights), 2)  # each season has its own
    profile = mean(level, 1, weights)
    # How many equal seasons those of each step are worth, and so how much of it is noise.
    is_seen = ~np.isnan(level)
    totals, squares = ((is_seen * w).sum((1, 2))[:, None] for w in (weights, weights**2))
    worth = totals**2 / np.maximum(1e-30, squares * season)
    noise = mean(np.square(level - profile), 1, weights).mean(2) / np.maximum(worth - 1, 1e-6)
    profile = np.where(is_seen.any(1), profile[:, 0], np.nan)
    profile = filled(profile - mean(profile, 1))
    trust = np.clip(1 - noise / (np.square(profile).mean(1, keepdims=True) + 1e-12), 0, 1)
    trust *= worth > 1.2
    return profile * trust, trust


def fading(count: int, rate: float) -> Array:
    return rate ** np.arange(count, dtype=np.float32)[::-1]
