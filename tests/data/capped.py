"""Trains on more data than the kernel lets this process allocate."""

import mmap
import os
import re
import resource
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

import hpcc_dl.networks  # noqa: F401 (it chooses the backend)
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records, numbered
from making import fit, network

WIDTH, CHUNK_ROWS = 8_192, 512
# It looks at few pixels, so that the time goes on feeding it.
NETWORK = network(
    {"type": "Identity"},  # the widest layer decides how many rows are validated at once
    {"type": "MaxPooling2D", "pool_size": 1, "strides": 15},
    {"type": "Flatten"},
    {"type": "Dense", "units": 4, "activation": "softmax"},
)


def status(name):
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def train(chunks):
    noise = np.random.default_rng(0).integers(128, size=(CHUNK_ROWS, WIDTH), dtype=np.uint8)

    def batch(label):
        pixels = noise.copy()
        pixels[:, label::4] += 100
        column = pa.Array.from_buffers(pa.binary(WIDTH), CHUNK_ROWS, [None, pa.py_buffer(pixels)])
        return pa.record_batch({"x": column, "y": np.full(CHUNK_ROWS, label)})

    rows = numbered(batch(number * 4 // chunks) for number in range(chunks))
    data = Records(Selection(target="y", roles="x: pixels[64, 128, 1]"), rows)
    options = {"epochs": 1, "batch_size": 128, "learning_rate": 0.02, "validation_share": 0.02}
    return fit(data, NETWORK, **options).provenance


def refuses(size):
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        return True
    return False


def run(room, of_whole_cap):
    """Leaves `room` to allocate. The data is four times that, or four times the whole cap."""
    os.environ["OMP_NUM_THREADS"] = "1"  # a fork has none of its parent's threads
    train(4)  # so that every library has loaded
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    cap, resident = status("VmData") + room, status("VmRSS")
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    is_enforced = refuses(room + 2**22)
    chunks = 1 + 4 * (cap if of_whole_cap else room) // (WIDTH * CHUNK_ROWS)
    return SimpleNamespace(
        provenance=train(chunks),
        cap=cap,
        is_enforced=is_enforced,
        rows=chunks * CHUNK_ROWS,
        size=chunks * CHUNK_ROWS * WIDTH,
        growth=status("VmHWM") - resident,
    )
