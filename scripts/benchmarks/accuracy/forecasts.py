"""Three competitions' series: our default beside the seasonal naive forecast and Chronos-Bolt.

Each runs as a user would run it, from `hpcc-dl train` to `hpcc-dl forecast`. MASE is worked out
here: the mean over series of the error, over that of the seasonal naive forecast in the history.
"""

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd

from benchmarks import accuracy
from hpcc_dl.cli.main import main

# Each one's season and horizon.
_SETS = {"m3_monthly": (12, 18), "tourism_monthly": (12, 24), "m4_hourly": (24, 48)}
_FLAGS = {"ours": [], "Chronos": ["--pretrained", "amazon/chronos-bolt-tiny"]}


def report(folder: Path, validate: bool) -> dict[str, dict[str, float]]:
    found = {}
    for name, (season, horizon) in _SETS.items():
        rows = accuracy.read(f"series/{name}")
        rows = rows[rows["split"] == "train"] if validate else rows
        is_held = rows.groupby("series").cumcount(ascending=False) < horizon
        assert validate or is_held.equals(rows["split"] == "test")
        history, actual = rows[~is_held], rows[is_held]
        history.to_csv(folder / "history.csv", columns=["series", "step", "value"], index=False)
        found[f"{name}, seasonal naive"] = _judged(
            _naive(history, season, horizon), actual, history, season
        )
        for learner, flags in _FLAGS.items():
            started, used = time.perf_counter(), time.process_time()
            forecasts = _forecasts(folder, [f"--season={season}", f"--horizon={horizon}", *flags])
            spent = {
                "seconds": time.perf_counter() - started,
                "CPU seconds": time.process_time() - used,
            }
            found[f"{name}, {learner}"] = _judged(forecasts, actual, history, season) | spent
    print(f"On the {'last training' if validate else 'test'} steps. Chronos may have seen them.\n")
    print(pd.DataFrame(found).T.round(3).to_string(na_rep=""))
    return found


def _forecasts(folder: Path, flags: list[str]) -> pd.DataFrame:
    history, model = str(folder / "history.csv"), str(folder / "model")
    fields = ["--target=value", "--series=series", "--time=step"]
    _run("train", history, *fields, *flags, "--out", model)
    return pd.read_csv(io.StringIO(_run("forecast", model, history)))


def _run(*words: str) -> str:
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()) as errors:
        status = main(words)
    if status:
        raise RuntimeError(errors.getvalue())
    return printed.getvalue()


def _naive(history: pd.DataFrame, season: int, horizon: int) -> pd.DataFrame:
    last = history.groupby("series").tail(season)
    ahead = range(season, horizon + season, season)
    return pd.concat(last.assign(step=last["step"] + steps) for steps in ahead)


def _judged(
    forecasts: pd.DataFrame, actual: pd.DataFrame, history: pd.DataFrame, season: int
) -> dict[str, float]:
    both = actual.rename(columns={"value": "actual"}).merge(forecasts, on=["series", "step"])
    assert len(both) == len(actual)
    units = history.groupby("series")["value"].diff(season).abs().groupby(history["series"]).mean()
    errors = (both["actual"] - both["value"]).abs().groupby(both["series"]).mean()
    found = {"MASE": (errors / units).mean()}
    if "low" in both:
        found["80% coverage"] = both["actual"].between(both["low"], both["high"]).mean()
    return found
