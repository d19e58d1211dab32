"""Times as people have them, and the rows that cannot be placed in a series."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hpcc_dl.errors import DataError, OptionError
from series import forecast, quickly, shops

# pandas's name for each step, and the season that goes with it.
STEPS = {
    "D": 7,
    "B": 5,
    "W-FRI": 52,
    "2W": 26,
    "4W": 13,
    "h": 24,
    "15min": 96,
    "bh": 8,
    "MS": 12,
    "ME": 12,
    "QS": 4,
    "QE": 4,
    "YS": 1,
    "YE": 1,
}
FORMS = [
    ("D", "%Y%m%d", int),
    ("ME", "%Y%m%d", str),
    ("MS", "%Y%m", int),
    ("MS", "%Y-%m", str),
    ("B", "%Y-%m-%d", str),
    ("YS", "%Y", int),
    ("h", "%Y%m%d%H", int),
    ("h", "%Y%m%d%H%M%S", int),
    ("h", "%Y-%m-%d %H:%M:%S", str),
]


def following(times, **changes):
    """The three times after these, and the season."""
    table = {"day": times, "sales": np.arange(len(times)) % 5}
    model = quickly(table, **{"series": "", "horizon": 3, "season": None} | changes)
    return forecast(model, table)["times"].tolist(), model.member.preprocessing.windowing.season


@pytest.mark.parametrize("step", STEPS)
def test_future_times_follow_the_calendar_despite_gaps(step):
    times = pd.date_range("2021-01-04", periods=103, freq=step)

    found, season = following(times[:-3].delete([7, 30, 31, 98])[::-1])

    assert pd.to_datetime(found).tolist() == times[-3:].tolist()
    assert season == STEPS[step]


@pytest.mark.parametrize(("step", "form", "kind"), FORMS)
def test_future_times_are_written_as_the_past_ones_are(step, form, kind):
    written = pd.date_range("2023-11-01", periods=43, freq=step).strftime(form).tolist()

    assert following(list(map(kind, written[:-3])))[0] == written[-3:]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (list(range(-20, 101, 10)), ["110", "120", "130"]),
        ([1_700_000_000 + 60 * n for n in range(9)], ["1700000540", "1700000600", "1700000660"]),
        (
            [f"2023-{month:02}-30" for month in range(3, 13)],
            ["2024-01-30", "2024-02-29", "2024-03-30"],
        ),
        ([f"{day}/01/2024" for day in range(20, 31)], ["2024-01-31", "2024-02-01", "2024-02-02"]),
        (
            pa.array(pd.date_range("2024-03-01", "2024-04-10", tz="Europe/Paris")),
            [f"2024-04-{day} 22:00:00Z" for day in (10, 11, 12)],
        ),
    ],
)
def test_odd_steps_are_kept(times, expected):
    assert following(times)[0] == expected


@pytest.mark.parametrize(("step", "count"), [("B", 200), ("MS", 40), ("ME", 40), ("W-MON", 80)])
def test_londons_midnights_keep_their_dates_through_the_summer(step, count):
    times = pd.date_range("2023-01-02", periods=count + 3, freq=step, tz="Europe/London")

    found, _ = following(pa.array(times[:-3]))

    assert [time[:10] for time in found] == times[-3:].strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(("step", "late", "season"), [("h", 40, 24), ("D", 3_000, 7), ("s", 1, 1)])
def test_readings_that_are_each_a_little_late_keep_a_round_step(step, late, season):
    times = pd.date_range("2023-01-02 08:00", periods=403, freq=step)
    delays = pd.to_timedelta(np.random.default_rng(0).integers(0, late, 400), "s")

    found, found_season = following((times[:-3] + delays).delete([7, 30, 31]))

    assert pd.to_datetime(found).tolist() == (times[-3:] + delays[-1]).tolist()
    assert found_season == season


def changed(row, **values):
    table = shops(3, 40).assign(
        day=np.tile(pd.date_range("2024-01-01", periods=40).strftime("%Y%m%d").astype(int), 3)
    )
    for name, value in values.items():
        table.loc[row, name] = value
    return table


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (
            changed(45, day=20240105),
            {},
            'Field "day", series "1" at 20240105: expected one row for each time',
        ),
        (shops(1, 40).assign(day=range(202401, 202441)), {}, "received weeks such as 202440"),
        (shops(1, 40).assign(day=range(2024001, 2024041)), {}, "received days such as 2024040"),
        (changed(0).eval("day = day % 1000000"), {}, "240209. Write years with four digits"),
        (changed(0), {"horizon": 40}, "of 41 steps or more .* longest has 40. Is the horizon too"),
        (changed(45), {"series": ""}, "the series at 20240101: .* name in series every field"),
        (changed(45, day=20240230), {}, 'series "1": expected a date, .* received "20240230"'),
        (
            changed(45, day=21240105),
            {},
            'series "1" at 21240105: .* starts at 20240101. Is a time mistyped',
        ),
        (changed(85, sales=np.inf), {}, 'Field "sales", series "2" at 20240106: .* received inf'),
        (
            changed(45, unit=5.0),
            {"fixed": "unit"},
            'series "1" at 20240106: expected a fixed field to stay',
        ),
        (
            {"shop": [1] * 41, "day": [*range(0, 400, 10), 205], "sales": range(41)},
            {},
            "at 205: .* fits steps of 10",
        ),
        (
            changed(0).assign(row=range(120)),
            {"series": "row"},
            "the longest has 1. .* does series name too many fields",
        ),
    ],
)
def test_a_row_that_has_no_place_is_refused_by_its_series(table, changes, message):
    with pytest.raises(DataError, match=message):
        quickly(table, **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"known": "Sales"}, 'known: "sales" is already named in target'),
        ({"known": "usual", "past": "usual"}, 'past: "usual" is already named in known'),
        ({"horizon": None}, "horizon: expected the number of steps"),
        ({"time": ""}, "time: expected the field that orders a series"),
        ({"features": "usual"}, "features: expected none for series"),
        ({"past": "usul"}, 'Did you mean "usual"'),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(changes, message):
    with pytest.raises(OptionError, match=message):
        quickly(shops(2, 30), **changes)
