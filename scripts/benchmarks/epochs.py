"""Seconds an epoch on MNIST: ours, Keras's `fit` on torch, and a plain PyTorch script."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.trainers import ROWS, TRAINERS


def report(folder: Path, rounds: int) -> None:
    command = Path(sys.executable).with_name("hpcc-dl")
    subprocess.run(
        [command, "datasets", "get", "mnist", "--to", folder], check=True, capture_output=True
    )
    print("Seconds an epoch          median   least    most  ours / it  accuracy")
    for work, rows in ROWS.items():
        runs: dict[str, list[tuple[float, float]]] = {trainer: [] for trainer in TRAINERS}
        for _ in range(rounds):  # in turn, so that a slow spell of the machine falls on all
            for trainer, found in runs.items():
                argv = [sys.executable, "-m", "benchmarks.trainers", trainer, work, str(folder)]
                found.append(json.loads(subprocess.check_output(argv)))
        ours = median(seconds for seconds, _ in runs["ours"])
        for trainer, found in runs.items():
            seconds, accuracies = zip(*found, strict=True)
            print(
                f"{f'{work}, {rows:,}, {trainer}':24}{median(seconds):8.2f}{min(seconds):8.2f}"
                f"{max(seconds):8.2f}{ours / median(seconds):11.2f}{median(accuracies):10.4f}",
                flush=True,
            )
