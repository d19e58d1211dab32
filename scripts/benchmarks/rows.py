"""How a process's peak memory grows with the rows, for each command that reads them all."""

import multiprocessing
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS, CLASSES, MEGABYTE = 300_000, (2, 2_000), 2**20
_TRAIN = "train {rows} --target y --mlp 16 --epochs 1 --batch-size 1024 --out {out}"
# Each command, and its workers.
JOBS = {
    "fit": (f"{_TRAIN} --hold stream", 1),
    "evaluate": ("evaluate {model} {rows}", 1),
    "segments": ("evaluate {model} {rows} --by kind0", 1),
    "lift": ("lift {model} {rows}", 1),
    "compare": ("compare {model} {model} {rows}", 1),
    "report": ("report {model} {rows} --out {out}", 1),
    "describe": ("describe {rows} --target y", 1),
    "held-1": (f"{_TRAIN} --hold preload --workers 1", 1),
    "held-2": (f"{_TRAIN} --hold preload --workers 2", 2),
}
_ROWS_A_GROUP = 50_000


class Peak(NamedTuple):
    """The most bytes that any one of a job's processes had."""

    resident: int
    own: int  # without the pages of mapped files, which the system can take back
    seconds: float


def report(
    folder: Path,
    rounds: int,
    jobs: Sequence[str] = (),
    classes: Sequence[int] = (),
    rows: int = ROWS,
) -> dict[str, list[Peak]]:
    """Memory hardly varies, so there is one round. Many classes are slow, and get fewer rows."""
    print(
        f"{'job':10}{'classes':>8}{'rows':>11}{'peak MB':>9}{'ten times':>11}{'growth':>8}"
        f"{'bytes a row':>13}{'not mapped':>12}{'seconds':>9}"
    )
    found = {}
    for count in classes or CLASSES:
        few = rows if count < 100 else rows // 3
        for job in jobs or [job for job in JOBS if count < 100 or "held" not in job]:
            small, large = (_measure(folder, job, count, size) for size in (few, 10 * few))
            found[f"{job}, {count} classes"] = [small, large]
            resident, own, _ = np.subtract(large, small) / (9 * few)
            print(
                f"{job:10}{count:8,}{few:11,}{small.resident / MEGABYTE:9.0f}"
                f"{large.resident / MEGABYTE:11.0f}{large.resident / small.resident - 1:8.0%}"
                f"{resident:13.1f}{own:12.1f}{large.seconds:9.1f}",
                flush=True,
            )
    return found


def _measure(folder: Path, job: str, classes: int, rows: int) -> Peak:
    command, workers = JOBS[job]
    model = _model(folder, classes) if "{model}" in command else None
    table = _table(folder, classes, rows)
    return _run(folder, command, workers, rows=table, model=model, out=folder / "out")


@cache
def _model(folder: Path, classes: int) -> Path:
    """One model is measured at both sizes, so that only the number of rows differs."""
    path = folder / f"{classes}.model"
    command = f"{_TRAIN} --learning-rate 0.03"
    _run(folder, command, 1, rows=_table(folder, classes, _ROWS_A_GROUP), out=path)
    return path


@cache
def _table(folder: Path, classes: int, rows: int) -> Path:
    """Thirteen fields. The target is a band of the first, with some noise."""
    path, draw = folder / f"{classes}-{rows}.parquet", np.random.default_rng(rows)

    def group(size: int) -> pa.Table:
        numbers = draw.random((8, size))
        bands = (numbers[0] + draw.normal(0, 0.1, size)) % 1 * classes
        fields = {f"number{n}": values for n, values in enumerate(numbers)}
        for n, most in enumerate((20, 300)):
            fields[f"count{n}"] = draw.integers(100 * most, size=size)
            fields[f"kind{n}"] = np.char.add("kind", draw.integers(most, size=size).astype(str))
        return pa.table(fields | {"y": np.char.add("class", bands.astype(int).astype(str))})

    with pq.ParquetWriter(path, group(1).schema) as writer:
        for start in range(0, rows, _ROWS_A_GROUP):
            writer.write_table(group(min(_ROWS_A_GROUP, rows - start)))
    return path


def _run(folder: Path, command: str, workers: int, **paths: Path | None) -> Peak:
    """As on the platform, each process is a fork of one that has loaded the frameworks."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hpcc_dl.cli.runs", __name__])
    argv = [word.format(**paths) for word in command.split()]
    (folder / "rendezvous").unlink(missing_ok=True)
    processes = [
        context.Process(target=_command, args=(folder, argv, rank, workers))
        for rank in range(workers)
    ]
    resident = own = 0
    with ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.kill)
        started = time.perf_counter()
        while running := [process.pid for process in processes if process.is_alive()]:
            for sizes in map(_sizes, running):
                resident = max(resident, sizes.get("VmHWM", 0))
                own = max(own, sizes.get("RssAnon", 0) + sizes.get("RssShmem", 0))
            time.sleep(0.02)
    if any(process.exitcode for process in processes):
        logs = ((folder / f"log{rank}").read_text()[-2_000:] for rank in range(workers))
        raise RuntimeError("\n".join([" ".join(argv), *logs]))
    return Peak(resident, own, time.perf_counter() - started)


def _command(folder: Path, argv: list[str], rank: int, workers: int) -> None:
    from hpcc_dl.cli.main import main

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(workers), MASTER_ADDR="127.0.0.1")
    os.environ.update(MASTER_PORT="0", HPCC_DL_RENDEZVOUS=str(folder / "rendezvous"))
    sys.stdout = sys.stderr = (folder / f"log{rank}").open("w")
    sys.exit(main(argv))


def _sizes(process: int | None) -> dict[str, int]:
    with suppress(OSError):  # it has just ended
        lines = map(str.split, Path(f"/proc/{process}/status").read_text().splitlines())
        return {line[0][:-1]: 1024 * int(line[1]) for line in lines if line[-1] == "kB"}
    return {}
