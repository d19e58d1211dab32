"""`Windowing.cut` and its scaling again, as operations that an ONNX file can hold.

`preprocessing/series/` says what each step is for. Every export checks that the two agree.
"""

import math

import torch
from torch import Tensor

from hpcc_dl.preprocessing.series.reading import width_of
from hpcc_dl.preprocessing.series.scaling import FADING, FINEST, UNSTEADY, fading
from hpcc_dl.preprocessing.series.windowing import Windowing


def cut(
    windowing: Windowing, history: Tensor, beside: list[Tensor], changing: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The network's inputs, the baseline and the scale. `beside` has phases and fixed fields."""
    season, seasons = windowing.season, windowing.lookback // windowing.season
    places = (~history.isnan() * torch.arange(windowing.lookback)).argmax(1, keepdim=True)
    last = history.gather(1, places)
    scale = _scale(history, last, season)
    unit = torch.where(scale > 0, scale, 1)
    values = ((history - last) / unit).float()
    profile, trust = _profile(values, season, seasons)
    adjusted = values - profile.repeat(1, seasons)
    level = _mean(adjusted[:, -season:], 1, torch.tensor(fading(season, 1 - 3 / (season + 3))))
    residuals, size = adjusted - level, profile.square().mean(1, keepdim=True).sqrt()
    gaps = values.isnan().float().reshape(-1, seasons, season).mean(2)
    parts = [(_filled(residuals) / 2).asinh(), gaps, profile / (1 + size), size.log1p(), trust]
    parts += [((last / unit).float() + level).asinh() / 3, *beside]
    if changing:
        parts += _fields(windowing, torch.cat(changing, 2), residuals)
    ahead = (level + profile)[:, torch.arange(windowing.horizon) % season]
    return torch.cat(parts, 1), last + scale * ahead.double(), scale


def phases(windowing: Windowing, seconds: Tensor) -> Tensor:
    turns = seconds[:, None] / torch.tensor(windowing.clock.cycles, dtype=torch.float64)
    angles = (turns - turns.floor()).float() * math.tau
    return torch.cat([angles.sin(), angles.cos()], 1)


def _filled(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0, values)


def _mean(values: Tensor, axis: int, weights: Tensor | float = 1.0) -> Tensor:
    counts = ((~values.isnan()).to(values.dtype) * weights).sum(axis, keepdim=True)
    return (_filled(values) * weights).sum(axis, keepdim=True) / counts.clamp(1e-30)


def count(flags: Tensor) -> Tensor:
    return flags.double().sum(1, keepdim=True)


def _scale(history: Tensor, last: Tensor, season: int) -> Tensor:
    changes = abs(history[:, season:] - history[:, :-season])
    scale, seen = _mean(changes, 1), count(~changes.isnan())
    spread = _mean(abs(history - _mean(history, 1)), 1)
    guess = UNSTEADY * abs(last) / count(~history.isnan()).clamp(1)
    spread = torch.where(spread > 1e-12 * abs(last), spread, guess)
    scale = torch.where(count(changes > 0) < 6, (scale * seen + 2 * spread) / (seen + 2), scale)
    return scale.maximum(FINEST * _mean(abs(history - last), 1))


def _profile(values: Tensor, season: int, seasons: int) -> tuple[Tensor, Tensor]:
    slope = _mean(values[:, season:] - values[:, :-season], 1) / season
    level = (values - slope * torch.arange(-season * seasons, 0.0)).reshape(-1, seasons, season)
    weights = torch.tensor(fading(seasons, FADING))[:, None]
    level = level - _mean(level - _mean(level, 1, weights), 2)
    profile, is_seen = _mean(level, 1, weights), (~level.isnan()).float()
    totals, squares = ((is_seen * w).sum((1, 2))[:, None] for w in (weights, weights**2))
    worth = totals**2 / (squares * season).clamp(1e-30)
    noise = _mean((level - profile).square(), 1, weights).mean(2) / (worth - 1).clamp(1e-6)
    profile = torch.where(is_seen.sum(1) > 0, profile[:, 0], math.nan)
    profile = _filled(profile - _mean(profile, 1))
    trust = (1 - noise / (profile.square().mean(1, keepdim=True) + 1e-12)).clamp(0, 1)
    trust = trust * (worth > 1.2)
    return profile * trust, trust


def _fields(windowing: Windowing, changing: Tensor, residuals: Tensor) -> list[Tensor]:
    lookback, known = windowing.lookback, width_of(windowing.known)
    centre = _mean(changing[:, :lookback], 1)
    spread = (_mean((changing[:, :lookback] - centre).square(), 1) + 0.01).sqrt()
    changing = _filled((changing - centre) / spread)
    parts = [changing[:, lookback - windowing.recent : lookback]]
    if known:
        history, coming = changing[:, :lookback, :known], changing[:, lookback:, :known]
        slopes = _mean(history * residuals[..., None], 1)
        parts += [coming, slopes, (coming * slopes).sum(2)]
    return [part.asinh().flatten(1) for part in parts]
