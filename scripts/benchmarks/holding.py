"""Each way of holding rows: its epochs and its memory, on JPEGs cut from photographs."""

import io
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from hpcc_dl.cluster import rendezvous
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data import store
from hpcc_dl.data.encoding import release_freed_memory
from hpcc_dl.data.loader import in_order
from hpcc_dl.networks.description import read
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, numbered
from hpcc_dl.training.statistics import compute_statistics
from making import fit, network

MODES = ("preload", "cache", "shared", "stream")
SIDE, EPOCHS, MEGABYTE = 128, 3, 2**20
# So small that the time goes on feeding it.
NETWORK = network(
    {"type": "MaxPooling2D", "pool_size": 1, "strides": 16},
    {"type": "Flatten"},
    {"type": "Dense", "units": 2, "activation": "softmax"},
)


def report(folder: Path, rounds: int, rows: int = 10_000) -> None:
    _write_pictures(path := folder / "pictures.arrows", rows)
    print(
        f"\n{rows:,} JPEGs of {SIDE} x {SIDE}: {path.stat().st_size / MEGABYTE:,.0f} MB, "
        f"and {rows * SIDE * SIDE * 3 / MEGABYTE:,.0f} MB decoded"
    )
    print(
        f"{'hold':10}{'the rest':>9}{'first epoch':>13}{'later':>8}{'/ preload':>11}{'peak MB':>9}"
    )
    runs = [[_at_once([(_train, path, mode)])[0] for mode in MODES] for _ in range(rounds)]
    figures = np.median(runs, axis=0)
    for mode, (rest, first, later, peak) in zip(MODES, figures, strict=True):
        ratio = later / figures[0, 2]
        print(f"{mode:10}{rest:9.2f}{first:13.2f}{later:8.2f}{ratio:11.2f}{peak:9.0f}")

    print(f"\n{'MB for data, each worker having every row':44}{'one':>6}{'two':>6}{'ratio':>7}")
    for mode in ("shared", "preload"):
        (one,) = _at_once([(_memory_alone, path, mode)])
        server_socket = rendezvous.listen("127.0.0.1")
        host, port = server_socket.getsockname()
        worlds = [
            rendezvous.World(0, 2, host, port, server_socket),
            rendezvous.World(1, 2, host, port),
        ]
        with server_socket:
            two = sum(_at_once([(_memory_together, path, mode, world) for world in worlds]))
        print(f"{mode:44}{one:6.0f}{two:6.0f}{two / one:7.2f}", flush=True)


def _at_once(calls: list[tuple]) -> list:
    """Makes each call in a new process, which starts with the libraries loaded."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(len(calls), context) as pool:
        return [running.result() for running in [pool.submit(*call) for call in calls]]


def _write_pictures(path: Path, rows: int) -> None:
    photographs, draw = load_sample_images().images, np.random.default_rng(0)

    def cut(label: int) -> bytes:
        top, left = (draw.integers(side - SIDE) for side in photographs[label].shape[:2])
        picture = Image.fromarray(photographs[label][top : top + SIDE, left : left + SIDE])
        picture.save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()

    labels = np.arange(rows) % len(photographs)
    table = pa.table({"picture": list(map(cut, labels)), "label": labels})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 500)


def _records(path: Path, chunks: int | None = None) -> Records:
    batches = pa.ipc.open_stream(pa.OSFile(str(path)))
    return Records(Selection(target="label"), numbered(islice(batches, chunks)))


def _train(path: Path, mode: str) -> tuple[float, float, float, float]:
    fit(_records(path, 1), NETWORK, epochs=1)  # so that every library has loaded
    release_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, started = _megabytes("status", "VmRSS"), time.perf_counter()
    model = fit(_records(path), NETWORK, epochs=EPOCHS, batch_size=64, hold=mode)
    seconds = time.perf_counter() - started
    epochs = [epoch["seconds"] for epoch in model.provenance.history]
    peak = _megabytes("status", "VmHWM") - before
    return seconds - sum(epochs), epochs[0], median(epochs[1:]), peak


def _memory_together(path: Path, mode: str, world: rendezvous.World) -> float:
    with rendezvous.joined(world, 60, lambda _: os._exit(1)) as group:
        return _memory_alone(path, mode, group)


def _memory_alone(path: Path, mode: str, comm: Communicator = SINGLE_PROCESS) -> float:
    """What holding the rows and reading them all adds. A shared page is split among its users."""
    options = FitOptions(hold=mode, validation_share=0)

    def held(chunks: int | None) -> store.Held:
        data = _records(path, chunks)
        received = store.receive(data, options)
        found = compute_statistics(
            received, data.selection, options, read(""), None, SINGLE_PROCESS
        )
        share = found.shard(received, data.selection)
        rows = store.hold(found.preprocessing, share, options, torch.device("cpu"), comm)
        sum(1 for _ in in_order(rows.training, 64))
        return rows

    def taken() -> float:
        release_freed_memory()
        comm.all_gather(None)
        size = sum(_megabytes("smaps_rollup", kind) for kind in ("Pss_Anon", "Pss_Shmem"))
        comm.all_gather(None)
        return size

    held(1)  # so that every library has loaded
    before, _kept = taken(), held(None)
    return taken() - before


def _megabytes(file: str, name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/self/{file}").read_text())[0]) / 1024
