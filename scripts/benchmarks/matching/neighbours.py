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

QUERIES, CHECKED, WIDTH = 20_000, 2_000, 128


def report(folder: Path, rows: int) -> dict[str, dict[str, float]]:
    print(f"{rows:,} candidates of {WIDTH} values, and {QUERIES:,} queries.\n")
    values = _generated(rows + QUERIES)
    queries, candidates = (
        Vectors(np.arange(1, len(v) + 1), v) for v in np.split(values, [QUERIES])
    )

    def of_two(world: World, log: Log) -> Array:
        with spawn.connected(world, FitOptions(device="cpu"), log) as comm:
            return _search(queries[world.rank :: 2], candidates[world.rank :: 2], comm, log)

    both, log = hits.best(hits.joined(together(2, of_two)), 10), Log()
    ways: dict[str, Callable[[], Array]] = {
        "exact": lambda: _search(queries[:CHECKED], candidates, SINGLE_PROCESS, Log(), exact=True)[
            "candidate"
        ],
        "ours": lambda: _search(queries, candidates, SINGLE_PROCESS, log)["candidate"],
        "FAISS, 16 cells": lambda: _peer(queries.values, candidates.values),
    }
    found, answers = {}, {}
    print(f"{'':18}{'recall':>8}{'seconds':>9}")
    for name, way in ways.items():
        started = time.process_time()
        answers[name] = way().reshape(-1, 10)
        seconds = (time.process_time() - started) * QUERIES / len(answers[name])
        recall = (answers[name][:CHECKED, :, None] == answers["exact"][:, None]).any(1).mean()
        found[name] = {"recall": float(recall), "seconds": seconds}
        print(f"{name:18}{recall:8.1%}{seconds:9.1f}", flush=True)
    found["ours"]["agreement"] = float(np.mean(both["candidate"] == answers["ours"].ravel()))
    print(f"\n{log.notes[0]}. Two workers give {found['ours']['agreement']:.3%} of one's answer.")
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


def _peer(queries: Array, candidates: Array) -> Array:
    import faiss

    index = faiss.index_factory(WIDTH, f"IVF{round(len(candidates) ** 0.5)},Flat")
    index.train(candidates)
    index.add(candidates)
    return np.asarray(index.search(queries, 10, params=faiss.SearchParametersIVF(nprobe=16))[1] + 1)
