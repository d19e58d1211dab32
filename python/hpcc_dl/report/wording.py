"""Words the report's figures, as the templates' filters."""

import math
from collections.abc import Callable

from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.targets import Unit

Filter = Callable[[float | None], str]

_PLAIN = Unit(math.inf, is_date=False)


def filters(task: Task) -> dict[str, Filter]:
    """`value` is for a prediction or its truth, and `error` for the gap between two."""
    unit, units = unit_of(task), task.units()
    are_dates = units and all(own.is_date for own in units)
    return {
        "number": _or_dash(_number),
        "percent": _or_dash(_percent),
        "value": _or_dash(unit.value if unit else _percent),
        "error": _or_dash(units[0].span if are_dates else _number),
    }


def unit_of(task: Task) -> Unit | None:
    """Of the scored `value`. A probability has none."""
    return None if task.classes else next(iter(task.units()), _PLAIN)


def _or_dash(form: Callable[[float], str]) -> Filter:
    return lambda value: "\N{EN DASH}" if value is None or not math.isfinite(value) else form(value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 999.95 else f"{value:#.4g}"


def _percent(value: float) -> str:
    # A rare class needs more places to show two digits.
    places = min(4, -1 - math.floor(math.log10(value))) if 0 < value < 0.01 else 1
    return f"{value:.{places}%}"
