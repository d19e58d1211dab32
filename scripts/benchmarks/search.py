"""The same random search of MLPs on MNIST: by one one-core worker, by two, and stopping early."""

import os
import subprocess
import sys
import time
from pathlib import Path

from hpcc_dl.models.model import from_bytes

COMMAND = Path(sys.executable).with_name("hpcc-dl")
ROWS = 20_000
SEARCH = """tune some --target label --method random --trials 20 --epochs 8 --batch-size 128
    --monitor accuracy --choice hidden 128 256 256,128 --between dropout 0 0.4
    --between learning-rate 0.0001 0.01 log --out model"""


def report(folder: Path, rounds: int) -> None:
    """Runs once: each way is twenty trainings."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    get = [COMMAND, "datasets", "get", "mnist", "--to", folder]
    subprocess.run(get, check=True, capture_output=True)
    (folder / "some").write_bytes((folder / "mnist_train").read_bytes()[: 785 * ROWS])
    print("20 trials                  seconds  first / it  epochs  best accuracy")
    first = 0.0
    for name, workers, flags in (
        ("one worker", 1, ["--finish-all"]),
        ("two workers", 2, ["--finish-all"]),
        ("two, stopping early", 2, []),
    ):
        command = ["taskset", "--cpu-list", ",".join(map(str, cores[:workers])), str(COMMAND)]
        command += [*SEARCH.split(), "--layout", "INTEGER1 label; DATA784 image"]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--workers", str(workers), *flags],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        seconds = time.perf_counter() - started
        first = first or seconds
        leaderboard = from_bytes((folder / "model").read_bytes()).provenance.leaderboard
        epochs, best = sum(row["epochs"] for row in leaderboard), leaderboard[0]["score"]
        print(f"{name:26}{seconds:8.1f}{first / seconds:12.2f}{epochs:8}{best:15.4f}", flush=True)
