"""Runs the chosen benchmarks, each in a process of its own, and prints each as a table."""

import argparse
import importlib
import json
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import accuracy, matching, rows, steps

_ALONE = ["epochs", "steps", "tables", "images", "holding", "rows", "workers", "search"]
_ON_THE_PLATFORM = ["workunit", "records", "serving"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    names = [*_ALONE, *accuracy.NAMES, *matching.NAMES, *_ON_THE_PLATFORM]
    parser.add_argument("--only", choices=names, nargs="+", default=names, help="which to run")
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many")
    parser.add_argument("--json", type=Path, help="a file for every round's figures")
    for flag, choices in (("--networks", steps.WORKS), ("--trainers", steps.TRAINERS)):
        parser.add_argument(flag, choices=choices, nargs="+", default=(), help="for steps")
    longer = "for steps: with more, accuracy has time to settle"
    parser.add_argument("--epochs", type=int, default=steps.Plan.epochs, help=longer)
    parser.add_argument("--records", type=int, default=10**6, help="for neighbours and linking")
    _add_flags_for_tables(parser)
    _add_flags_for_rows(parser)
    arguments, found = parser.parse_args(), {}
    if arguments.epochs < 2:
        parser.error(f"--epochs: expected 2 or more, as one warms up, received {arguments.epochs}.")
    for name in arguments.only:
        print(f"\n# {name}", flush=True)
        # A process has one fork server, which keeps the libraries that its first user asked for.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            found[name] = pool.submit(_run, name, arguments).result()
        if arguments.json:
            arguments.json.write_text(json.dumps({k: v for k, v in found.items() if v}, indent=1))


def _run(name: str, arguments: argparse.Namespace) -> Any:
    chosen = {
        "steps": (arguments.networks, arguments.trainers, arguments.epochs),
        "tables": (arguments.tables, arguments.learners, arguments.size, arguments.validate),
        "rows": (arguments.jobs, arguments.classes, arguments.rows),
    }
    package = next((p.__name__ for p in (accuracy, matching) if name in p.NAMES), "benchmarks")
    report = importlib.import_module(f"{package}.{name}").report
    with tempfile.TemporaryDirectory() as folder:
        if name in _ALONE:
            return report(Path(folder), arguments.rounds, *chosen.get(name, ()))
        if name in accuracy.NAMES:
            return _on_real_data(report, Path(folder), arguments.validate)
        if name in matching.NAMES:
            return report(Path(folder), arguments.records)
        return _on_the_platform(report, Path(folder), arguments.rounds)


def _add_flags_for_tables(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "for tables, in the folder that HPCC_DL_TABLES names"
    ).add_argument
    add("--tables", nargs="+", default=(), help="names from its index.json")
    learners = "of ours, LightGBM, CatBoost, linear, and the slow RealMLP and TabM"
    add("--learners", nargs="+", default=(), help=learners)
    sizes = "small is 500 rows of each, and large is one generated table of 5 million"
    add("--size", choices=("whole", "small", "large"), default="whole", help=sizes)
    add("--validate", action="store_true", help="judge on validation rows, to choose defaults")


def _add_flags_for_rows(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for rows").add_argument
    held = "held-1 and held-2 train on rows in memory, with so many workers"
    add("--jobs", choices=rows.JOBS, nargs="+", default=(), help=held)
    add("--classes", type=int, nargs="+", default=(), help="by default 2, and then 2,000")
    add("--rows", type=int, default=rows.ROWS, help="the smaller size; many classes get a third")


def _on_real_data(report: Callable[..., Any], folder: Path, validate: bool) -> Any:
    if not accuracy.data_folder():
        print(f"Skipped: {accuracy.VARIABLE} names no folder of data.")
        return None
    return report(folder, validate)


def _on_the_platform(report: Callable[..., Any], folder: Path, rounds: int) -> Any:
    from ecl.harness.cluster import unavailable
    from ecl.harness.workunits import open_site

    if reason := unavailable():
        print(f"Skipped: {reason}.")
        return None
    with open_site(folder) as site:
        return report(site, rounds)


if __name__ == "__main__":
    main()
