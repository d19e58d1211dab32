"""Runs the chosen benchmarks, and prints each as a table."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import epochs, records
from ecl.cluster import unavailable
from ecl.workunits import open_site


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--only", choices=["epochs", "records"], help="run one of the two")
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "records":
            epochs.report(Path(folder), arguments.rounds)
        if arguments.only != "epochs" and (reason := unavailable()):
            print(f"The benchmarks from logical files are skipped: {reason}.")
        elif arguments.only != "epochs":
            with open_site(Path(folder)) as site:
                records.report(site, arguments.rounds)


main()
