"""Runs the chosen benchmarks, and prints each as a table."""

import argparse
import importlib
import json
import tempfile
from pathlib import Path

from ecl.harness.cluster import unavailable
from ecl.harness.workunits import open_site

_ALONE = ["epochs", "images", "holding", "workers", "search"]
_ON_THE_PLATFORM = ["workunit", "records", "serving"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    names = [*_ALONE, *_ON_THE_PLATFORM]
    parser.add_argument("--only", choices=names, nargs="+", default=names, help="which to run")
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many")
    parser.add_argument("--json", type=Path, help="a file for every round of epochs and workunit")
    arguments, found = parser.parse_args(), {}
    for name in arguments.only:
        report = importlib.import_module(f"benchmarks.{name}").report
        print(f"\n# {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if name in _ALONE:
                found[name] = report(Path(folder), arguments.rounds)
            elif reason := unavailable():
                print(f"Skipped: {reason}.")
            else:
                with open_site(Path(folder)) as site:
                    found[name] = report(site, arguments.rounds)
    if arguments.json:
        arguments.json.write_text(json.dumps({k: v for k, v in found.items() if v}, indent=1))


if __name__ == "__main__":
    main()
