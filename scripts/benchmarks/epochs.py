"""Training and scoring: ours beside Keras on TensorFlow, JAX and torch, and plain PyTorch."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import works
from benchmarks.trainers import TRAINERS, Figures

_SCORED = {"MLP": 1_000_000, "CNN": 10_000, "IMDB": 25_000, "Adult": 1_000_000}
# Multiplications a row in each layer. The first has no gradient to pass back.
_PRODUCTS = {
    "MLP": [784 * 512, 512 * 512, 512 * 10],
    "CNN": [28 * 28 * 9 * 32, 14 * 14 * 9 * 32 * 64, 7 * 7 * 64 * 128, 128 * 10],
    "Adult": [116 * 128, 128 * 64, 64 * 2],
}
# A peer that is this many times slower than another in the first round is not run again.
_OUT_OF_THE_RACE = 1.6


def report(folder: Path, rounds: int) -> dict[str, dict[str, list[Figures]]]:
    found, rate = {}, matrix_rate()
    print(f"The best matrix rate is {rate / 1e9:.0f} GFLOP/s.")
    for work in works.write_files(folder):
        runs: dict[str, list[Figures]] = {trainer: [] for trainer in TRAINERS}
        racing = list(TRAINERS)
        for _ in range(rounds):  # in turn, so that a slow spell of the machine falls on all
            for trainer in racing:
                runs[trainer].append(
                    run(trainer, work, folder, works.WORKS[work][2], _SCORED[work])
                )
            best = min(figures[0]["epoch"] for name, figures in runs.items() if name != "ours")
            racing = [
                n for n in racing if n == "ours" or runs[n][0]["epoch"] < _OUT_OF_THE_RACE * best
            ]
        _print(work, runs, _floor(folder, work, rate))
        found[work] = runs
    return found


def run(trainer: str, work: str, folder: Path, epochs: int, scored: int) -> Figures:
    """Ours must run first, as the peers' arrays and layers are taken from its model."""
    argv = [sys.executable, "-m", "benchmarks.trainers", trainer, work, str(folder)]
    launched = time.time()
    finished = subprocess.run([*argv, str(epochs), str(scored)], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{trainer} failed on {work}:\n{finished.stderr}")
    if not (folder / f"{work}.npz").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.works", str(folder), work], check=True)
    figures: Figures = json.loads(finished.stdout.splitlines()[-1])
    figures["whole"] = figures.pop("trained_at") - launched
    return figures


def matrix_rate() -> float:
    """Operations a second, in the best of many large float32 products."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    size, best = 8_192 if device == "cuda" else 1_536, float("inf")
    square = torch.randn(size, size, device=device)
    for _ in range(20):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def _floor(folder: Path, work: str, rate: float) -> float | None:
    """The text model is lookups, and has next to no matrix arithmetic."""
    if work not in _PRODUCTS:
        return None
    rows = len(np.load(folder / f"{work}.npz")["train_labels"])
    return rows * (6 * sum(_PRODUCTS[work]) - 2 * _PRODUCTS[work][0]) / rate


def _print(work: str, runs: dict[str, list[Figures]], floor: float | None) -> None:
    print(f"\n{work:18} s/epoch  least   most it/ours whole s  scored/s  peak MB accuracy floors")
    ours = median(figures["epoch"] for figures in runs["ours"])
    for trainer, rounds in runs.items():
        middle = {name: median(figures[name] for figures in rounds) for name in rounds[0]}
        epochs = [figures["epoch"] for figures in rounds]
        print(
            f"{trainer:18}{middle['epoch']:8.3f}{min(epochs):7.3f}{max(epochs):7.3f}"
            f"{middle['epoch'] / ours:8.2f}{middle['whole']:8.1f}{middle['scoring']:10,.0f}"
            f"{middle['memory']:9,.0f}{middle['accuracy']:9.4f}"
            + (f"{middle['epoch'] / floor:7.1f}" if floor else ""),
            flush=True,
        )
    from_records = median(figures["scoring records"] for figures in runs["ours"])
    print(f"From records, not arrays, we score {from_records:,.0f} a second.", flush=True)
