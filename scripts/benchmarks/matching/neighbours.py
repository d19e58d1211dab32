"""The approximate search beside the exact one, and beside FAISS's cells at a usual fixed setting.

Times are CPU seconds. The exact search is timed on 2,000 queries, which also give the recall.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcc_dl.cluster import spawn
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.communicator import SINGLE_PROCESS, Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.matching import hits
from hpcc_dl.matching.hits import Vectors
from hpcc_dl.matching.nearest import nearest
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.records.columns import Array
from making import Log
from processes import together

QUERIES, CHECKED, WIDTH, PEER_PROBES = 20_000, 2_000, 128, 16


def report(folder: Path, rows: int) -> dict[str, dict[str, float]]:
    print(f"{rows:,} candidates of {WIDTH} values, and {QUERIES:,} queries.")
    print(f"The exact search has {CHECKED:,}, which give the recall. Its time is scaled up.\n")
    values = _generated(rows + QUERIES)
    queries, candidates = (
        Vectors(np.arange(1, len(v) + 1), v) for v in np.split(values, [QUERIES])
    )

    def of_two(world: World, log: Log) -> Array:
        with spawn.connected(world, FitOptions(device="cpu"), log) as comm:
            return _search(queries[world.rank :: 2], candidates[world.rank :: 2], comm, log)

    both, log = hits.best(hits.joined(together(2, of_two)), 10), Log()
    checked, cells = queries[:CHECKED], round(rows**0.5)
    ways: dict[str, Callable[[], Array]] = {
        "exact": lambda: _search(checked, candidates, SINGLE_PROCESS, Log(), True)["candidate"],
        "ours": lambda: _search(queries, candidates, SINGLE_PROCESS, log)["candidate"],
        f"FAISS, {PEER_PROBES} of {cells:,} cells": lambda: _peer(queries, candidates, cells),
    }
    found, answers = {}, {}
    print(f"{'':26}{'recall':>8}{'seconds':>9}")
    for name, way in ways.items():
        started = time.process_time()
        answers[name] = way().reshape(-1, 10)
        seconds = (time.process_time() - started) * QUERIES / len(answers[name])
        recall = (answers[name][:CHECKED, :, None] == answers["exact"][:, None]).any(1).mean()
        found[name] = {"recall": float(recall), "seconds": seconds}
        print(f"{name:26}{recall:8.1%}{seconds:9.1f}", flush=True)
    are_same = both["candidate"] == answers["ours"].ravel()
    found["ours"]["agreement"] = float(are_same.mean())
    print(f"\nOurs: {log.notes[0]}.")
    print(f"Two workers give {are_same.sum():,} of {len(are_same):,} neighbours just as one does.")
    return found


def _generated(rows: int) -> Array:
    """Noise in 16 dimensions through a random network. It has no clusters to ease the search."""
    random = np.random.default_rng(0)
    values = random.standard_normal((rows, 16), np.float32)
    for _ in range(2):
        weights = random.standard_normal((values.shape[1], WIDTH), np.float32)
        values = np.maximum(values @ weights, 0)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return values


def _search(
    queries: Vectors, candidates: Vectors, comm: Communicator, log: Log, exact: bool = False
) -> Array:
    return hits.joined(nearest(queries, candidates, NearestOptions(exact=exact), comm, log))


def _peer(queries: Vectors, candidates: Vectors, cells: int) -> Array:
    import faiss

    faiss.omp_set_num_threads(1)  # as ours does, or its spinning threads would count as CPU time
    index = faiss.index_factory(WIDTH, f"IVF{cells},Flat")
    index.train(candidates.values)
    index.add(candidates.values)
    index.nprobe = PEER_PROBES
    return np.asarray(index.search(queries.values, 10)[1] + 1)
