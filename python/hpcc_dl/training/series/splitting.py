"""Chooses the time from which series are held out, and says what in them is in doubt."""

from dataclasses import replace

import numpy as np

from hpcc_dl.errors import DataError
from hpcc_dl.preprocessing.series.panel import Panel
from hpcc_dl.preprocessing.series.windowing import Windowing
from hpcc_dl.records.columns import owners

_LEAST_SHARE, _MOST_SHARE = 0.1, 0.25  # of the values, to validate on
_UNLIKELY = 1e-3
_SEEN_BEFORE = (
    "The starting model was trained on the times that are held out, so the validation figures may "
    "flatter this one. Give it later rows, and leave validationShare unset."
)


def split(windowing: Windowing, panel: Panel, share: float | None) -> tuple[Windowing, list[str]]:
    """Sets the `cutoff` and `until`, which are a starting model's so far. Also gives warnings."""
    windowing, known_until = replace(windowing, cutoff=None), windowing.until
    warnings = _placeholders(windowing, panel)
    if windowing.is_plain:
        return windowing, warnings
    # A new network would say anything at all of a step that no window reaches.
    least = 1 + (windowing.horizon if known_until is None else 1)
    _check_length(windowing, panel, least)
    series = owners(panel.lengths)[panel.observed]
    steps = panel.observed - panel.starts[series]
    ticks = np.sort(panel.first_ticks[series] + steps * windowing.clock.step)
    new = len(ticks) if known_until is None else int((ticks > known_until).sum())
    whole = replace(windowing, until=float(ticks[-1]) if new else known_until)

    a_horizon_each = windowing.horizon * len(panel.lengths) / len(ticks)
    usual = round(np.clip(a_horizon_each, _LEAST_SHARE, _MOST_SHARE) * len(ticks))
    held = min(usual, new or usual) if share is None else round(share * len(ticks))
    if not held:
        return whole, warnings
    windowing = replace(whole, cutoff=float(ticks[-held]))
    stops = windowing.stops(panel)
    can_validate = ((panel.firsts < stops) & (stops < panel.ends)).any()
    if not can_validate or (share is None and _longest(windowing, panel) < least):
        return whole, [*warnings, "The series are too short to validate on, so all are trained on."]
    _check_length(windowing, panel, least)
    return windowing, warnings + [_SEEN_BEFORE] * (held > new)


def _longest(windowing: Windowing, panel: Panel) -> int:
    """The most steps from a series' first value to the last that is trained on."""
    stops = windowing.stops(panel)
    lasts = np.append(-1, panel.observed)[panel.observed.searchsorted(stops)]
    return int((lasts + 1 - panel.firsts)[panel.firsts < stops].max(initial=0))


def _check_length(windowing: Windowing, panel: Panel, least: int) -> None:
    if (longest := _longest(windowing, panel)) < least:
        cause = "the horizon" if windowing.cutoff is None else "validationShare"
        raise DataError(
            f'Field "{windowing.target.name}": expected a series of {least:,} steps or more to '
            f"train on, but the longest has {longest:,}. Is {cause} too large, or does series name "
            "too many fields?"
        )


def _placeholders(windowing: Windowing, panel: Panel) -> list[str]:
    """An ECL number cannot be blank, so rows for the future may have been left at 0 or -1."""
    values, name, horizon = panel.values, windowing.target.name, windowing.horizon
    is_recent = np.arange(len(values)) >= (panel.ends - horizon).repeat(panel.lengths)
    recent, earlier = (values[part & ~np.isnan(values)] for part in (is_recent, ~is_recent))
    if not len(recent) or recent[0] > 0 or (recent != recent[0]).any():
        return []
    chance = ((earlier == recent[0]).sum() + 1) / (len(earlier) + 1)
    warning = (
        f'Every series ends with "{name}" at {recent[0]:g}, which counts as history. If those '
        f'times are yet to come, give them -1 and set unknown to "{name}: -1".'
    )
    return [warning] * bool(chance ** len(recent) < _UNLIKELY)
