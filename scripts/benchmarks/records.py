"""The time and memory that it takes to get from a logical file on Thor to the first batch."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pandas as pd

from ecl.harness.workunits import Site

MEGABYTE = 2**20
# Fifty fields: the target, and so many of each type, with how a row's hash becomes its value.
FIELDS = [
    ("REAL8", 20, "{} % 1000000 / 1000"),
    ("INTEGER4", 12, "{} % 100000"),
    ("BOOLEAN", 3, "{} % 2 = 0"),
    ("UNSIGNED4", 2, "20200101 + {} % 28"),
    ("STRING2", 6, "(STRING)(x'41' + TRANSFER((UNSIGNED1)(65 + {} % 20), DATA1))"),
    ("STRING", 5, "'town' + (STRING)({} % 5000)"),
    ("UTF8", 1, "(UTF8)('street' + (STRING)({} % 300))"),
]


class Run(NamedTuple):
    ready: float  # seconds from the start of the job, which then reads the file, to its first batch
    epoch: float
    peak: int  # bytes


def report(site: Site, rounds: int) -> None:
    site.patience = 1800
    site.spray("mnist")
    _digits(site, rounds)
    _table(site, rounds)


def _digits(site: Site, rounds: int) -> None:
    def run(copies: int) -> Run:
        digits = f"NORMALIZE(Datasets.mnist.trainRecords, {copies}, TRANSFORM(LEFT))"
        call = f"model.mlp([512, 512]), Datasets.mnist.makeNumpy({digits}), epochs := 1"
        return _fit(site, call + (", minutes := 0.01" if copies > 1 else ", batchSize := 128"))

    run(1)  # starts the supervisor
    runs = [run(1) for _ in range(rounds)]
    ready, epoch, peak = (median(figures) for figures in zip(*runs, strict=True))
    print(f"\nMNIST: first batch in {ready:.2f} s, which is {ready / epoch:.2f} of an epoch")
    growth = (run(10).peak - peak) / (9 * 60_000 * 785)
    print(f"Ten times the rows: {growth:.2f} more bytes of peak memory for each byte of data")


def _table(site: Site, rounds: int) -> None:
    kinds = [(kind, value) for kind, count, value in FIELDS for _ in range(count)]
    layout = "{" + " ".join(f"{kind} f{n};" for n, (kind, _) in enumerate(kinds)) + " BOOLEAN y}"
    values = [f"SELF.f{n} := {v.format(f'HASH32(COUNTER, {n})')}" for n, (_, v) in enumerate(kinds)]
    print(
        f"\n{'50 fields, rows':>16}{'first batch':>13}{'read_csv':>10}{'ratio':>7}{'score MB':>10}"
    )
    for rows in (100_000, 1_000_000):
        name = f"~benchmark::table{rows}"
        site.run(
            f"""made := DATASET({rows}, TRANSFORM({layout}, {", ".join(values)},
                                SELF.y := HASH32(COUNTER) % 3 = 0), DISTRIBUTED);
            OUTPUT(made, , '{name}'); OUTPUT(made, , '{name}csv', CSV);"""
        )
        parts = sorted(site.cluster.folder.rglob(f"table{rows}csv._*"))
        (csv := site.cluster.folder / "table.csv").write_bytes(
            b"".join(map(Path.read_bytes, parts))
        )
        table = f"DATASET('{name}', {layout}, THOR)"
        call = f"model.init(), Datasets.fromRecords({table}, 'y'), minutes := 0.001"
        pairs = [(_fit(site, call).ready, _read_csv(csv, rows)) for _ in range(rounds)]
        ours, theirs = (median(seconds) for seconds in zip(*pairs, strict=True))
        if rows == 100_000:  # one model scores both, so that only the number of rows differs
            site.run(f"model.save(model.fit({call}), '~benchmark::model');")
        scoring = f"OUTPUT(SUM(model.score(model.load('~benchmark::model'), {table}), value));"
        peak = _watched(site, scoring, "dl-score")[1] / MEGABYTE
        print(f"{rows:16,}{ours:13.2f}{theirs:10.2f}{ours / theirs:7.2f}{peak:10.0f}", flush=True)


def _read_csv(path: Path, rows: int) -> float:
    started = time.perf_counter()
    assert pd.read_csv(path, header=None).shape == (rows, 50)
    return time.perf_counter() - started


def _fit(site: Site, arguments: str) -> Run:
    log, peak = _watched(site, f"OUTPUT(model.fit({arguments}).device);", "dl-fit")
    ready, epoch = (
        float(re.findall(pattern, log)[0]) for pattern in (r"in (\S+) s", r"; (\S+) s,")
    )
    return Run(ready, epoch, peak)


def _watched(site: Site, program: str, process_name: str) -> tuple[str, int]:
    """Runs a program. Gives its log, and the highest peak memory of its job's processes."""
    peak, processes = 0, []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(site.run, program)
        while not running.done():
            processes = [p for p in processes if p.is_running()] or site.processes(process_name)
            for process in processes:
                with suppress(OSError, IndexError):  # it has just ended
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]))
            time.sleep(0.1 if processes else 0.5)
    return "\n".join(running.result().messages("Info")), peak
