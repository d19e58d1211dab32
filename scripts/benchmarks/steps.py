"""Milliseconds for a training step of ten networks: ours beside PyTorch and Keras on JAX.

Each framework has a process that lasts until it fails, since starting one takes longer than most of
these trainings. To profile one, call it yourself:

    plan = step_works.Plan("GRU", on_gpu=True)
    our_steps.train(plan)
    our_steps.write_arrays(plan, folder)
    torch_training.train(plan, folder, graph="TF32")
"""

import faulthandler
import importlib.util
import multiprocessing
import os
import pkgutil
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.step_works import WORKS, Plan

Runs = dict[str, list[dict[str, Any]]]  # each trainer's rounds
# The function of each, and its further arguments. Functions of one module share a process.
TRAINERS = {
    "ours": ("our_steps:train",),
    "eager": ("torch_training:train",),
    "graph-TF32": ("torch_training:train", "TF32"),
    "graph-bfloat16": ("torch_training:train", "bfloat16"),
    "JAX": ("trainers:jax_steps",),
}
# In seconds. JAX's time goes in compiling, and it starts no network once a round's share is spent.
_LONGEST_ON_A_GPU, _LONGEST_ON_A_CPU, _JAX_A_ROUND = 60, 600, 100


def report(
    folder: Path,
    rounds: int,
    networks: Sequence[str] = (),
    trainers: Sequence[str] = (),
    epochs: int = Plan.epochs,
) -> dict[str, Runs]:
    import torch

    on_gpu, found, spent = torch.cuda.is_available(), {}, Counter[str]()
    networks = networks or [name for name in WORKS if on_gpu or name != "ResNet-18"]
    trainers = trainers or (_for_a_gpu() if on_gpu else ["ours", "eager"])
    columns = list(dict.fromkeys(map(_column, trainers)))
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if on_gpu else 'a CPU'}.")
    print("Each trainer has its ms a step and held-out accuracy. A ratio is our time over theirs.")
    ratios = "".join(f"{'/ ' + column:>9}" for column in columns if column != "ours")
    print(f"\n{'':15}{''.join(f'{column:>18}' for column in columns)}{ratios}", flush=True)
    with closing(_Processes(_LONGEST_ON_A_GPU if on_gpu else _LONGEST_ON_A_CPU)) as processes:
        for trainer in trainers:
            processes.start(TRAINERS[trainer][0])
        for plan in (Plan(name, on_gpu, epochs) for name in networks):
            if columns != ["ours"]:
                processes.call("our_steps:write_arrays", plan, folder)
            runs = found[plan.name] = {}
            for trainer in [*trainers] * rounds:  # in turn, so that a slow spell falls on all
                if trainer == "JAX" and spent[trainer] > _JAX_A_ROUND * rounds:
                    print(f"JAX has had its time. For {plan.name}, name it in --networks.")
                    continue
                (function, *more), started = TRAINERS[trainer], time.perf_counter()
                if figures := processes.call(function, plan, folder, *more):
                    figures["step"] = 1e3 * figures["epoch"] / plan.steps
                    runs.setdefault(trainer, []).append(figures)
                spent[trainer] += time.perf_counter() - started
            _print(plan.name, runs, columns)
    print("\nSeconds in all:", ", ".join(f"{name} {took:.0f}" for name, took in spent.items()))
    return found


def _for_a_gpu() -> list[str]:
    if importlib.util.find_spec("jax_plugins"):
        return list(TRAINERS)
    print("JAX is skipped: its CUDA build is not installed.")
    return [trainer for trainer in TRAINERS if trainer != "JAX"]


def _column(trainer: str) -> str:
    """The two graphs share one, which shows the faster."""
    return trainer.partition("-")[0]


def _print(name: str, runs: Runs, columns: list[str]) -> None:
    steps = {trainer: median(one["step"] for one in rounds) for trainer, rounds in runs.items()}
    fastest = {_column(trainer): trainer for trainer in sorted(steps, key=steps.get, reverse=True)}
    cells, ratios = "", ""
    for column in columns:
        if trainer := fastest.get(column):
            accuracy = median(one["accuracy"] for one in runs[trainer])
        cells += f"{steps[trainer]:11.3f}{accuracy:7.1%}" if trainer else f"{'-':>18}"
        if column != "ours":
            is_known = trainer and "ours" in steps
            ratios += f"{steps['ours'] / steps[trainer]:9.2f}" if is_known else f"{'-':>9}"
    ran = [f"ours: {one}" for one in dict.fromkeys(one["ran"] for one in runs.get("ours", []))]
    graphs = [f"{trainer} {step:.3f}" for trainer, step in steps.items() if "graph" in trainer]
    lines = [f"{name:15}{cells}{ratios}", *ran, ", ".join(graphs)]
    print(*filter(None, lines), sep="\n    ", flush=True)


class _Processes:
    """A process for each module. One that fails is replaced, as its GPU's state may be spoilt."""

    def __init__(self, longest: float) -> None:
        self._longest, self._pools = longest, dict[str, ProcessPoolExecutor]()

    def start(self, function: str) -> str:
        if (module := function.partition(":")[0]) not in self._pools:
            self._pools[module] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pools[module].submit(_load, function)
        return module

    def call(self, function: str, plan: Plan, *arguments: Any) -> Any:
        pool = self._pools[module := self.start(function)]
        try:
            return pool.submit(_call, function, self._longest, plan, *arguments).result()
        except Exception:
            print(f"{function} failed on {plan.name}:", file=sys.stderr)
            traceback.print_exc()
            self._pools.pop(module).shutdown()
            return None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


def _load(function: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card
    pkgutil.resolve_name(f"benchmarks.{function}")


def _call(function: str, longest: float, *arguments: Any) -> Any:
    faulthandler.dump_traceback_later(longest, exit=True)
    try:
        return pkgutil.resolve_name(f"benchmarks.{function}")(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
