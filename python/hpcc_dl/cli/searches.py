"""Runs the commands link and nearest, which hold both their files in memory."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcc_dl.cli import expected, flags
from hpcc_dl.cli.inputs import open_unlabelled
from hpcc_dl.cli.runs import load
from hpcc_dl.cli.terminal import Terminal
from hpcc_dl.communicator import SINGLE_PROCESS
from hpcc_dl.data import pooling
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.matching import encoders, hits
from hpcc_dl.matching import nearest as search
from hpcc_dl.matching.linking import Linker
from hpcc_dl.matching.settings import LinkOptions, NearestOptions
from hpcc_dl.matching.vectors import Vectoriser
from hpcc_dl.models.model import Model
from hpcc_dl.networks.description import FORMAT
from hpcc_dl.records import files
from hpcc_dl.records.columns import Array, kind_of
from hpcc_dl.records.source import Chunk


class _File(NamedTuple):
    chunks: list[Chunk]  # one, or none if it has no batch at all
    shown: pa.RecordBatch  # as the file has it

    def columns(self, prefix: str, ordinals: Array) -> dict[str, pa.Array]:
        rows = self.shown.take(ordinals - 1) if self.shown.num_columns else self.shown
        return {prefix + name: rows[name] for name in rows.schema.names}


def link(arguments: argparse.Namespace) -> None:
    model, options = load(arguments.model, arguments), flags.read(arguments, LinkOptions)
    linker, known = Linker(model), expected.of_features(model)

    def columns(side: int) -> dict[str, expected.Expected]:
        own = {name: bare for name, (at, bare) in linker.sources.items() if at == side}
        return {spelt: known[name] for name, bare in own.items() for spelt in (name, bare)}

    if is_alone := not arguments.right or arguments.right.samefile(arguments.left):
        left = right = _read(arguments.left, arguments, model, columns(1) | columns(0))
    else:
        left = _read(arguments.left, arguments, model, columns(0))
        right = _read(arguments.right, arguments, model, columns(1))
    sides, scorer = (None if is_alone else left.chunks, right.chunks), Scorer(model, options)
    candidates = hits.joined(linker.candidates(*sides, options, SINGLE_PROCESS))
    found = linker.matches(scorer, candidates, *sides)
    batches = (
        left.columns("left_", own["query"])
        | right.columns("right_", own["candidate"])
        | {"value": values}
        for own, values in found
    )
    files.write_csv(map(pa.record_batch, batches), sys.stdout)


def nearest(arguments: argparse.Namespace) -> None:
    options = flags.read(arguments, NearestOptions)
    if arguments.pretrained:
        layers = [{"type": "pretrained", "name": arguments.model}]
        model = encoders.untrained(json.dumps({"format": FORMAT, "layers": layers}))
    else:
        model = load(Path(arguments.model), arguments)
    vectoriser = Vectoriser(Scorer(model, options), options, has_defaults=False)
    known = expected.of_features(model)
    queries = _read(arguments.queries, arguments, model, known)
    candidates = _read(arguments.candidates, arguments, model, known)

    def batches(terminal: Terminal) -> Iterator[pa.RecordBatch]:
        asked = vectoriser.of_side("queries", queries.chunks, SINGLE_PROCESS, terminal)
        held = vectoriser.of_side("candidates", candidates.chunks, SINGLE_PROCESS, terminal)
        for own in chain(
            [hits.joined([])], search.nearest(asked, held, options, SINGLE_PROCESS, terminal)
        ):
            yield pa.record_batch(
                queries.columns("query_", own["query"])
                | candidates.columns("candidate_", own["candidate"])
                | {
                    "ranking": hits.ranks(own["query"]),
                    "distance": own["distance"].astype(np.float32),
                }
            )

    with closing(Terminal()) as terminal:
        files.write_csv(batches(terminal), sys.stdout)


def _read(
    path: Path, arguments: argparse.Namespace, model: Model, columns: dict[str, expected.Expected]
) -> _File:
    own = argparse.Namespace(**vars(arguments) | {"file": path})
    if not (read := list(open_unlabelled(own, model, columns))):
        return _File([], pa.record_batch({}))
    shown = pa.concat_batches([rows for _, rows in read])
    plain = [field.name for field in shown.schema if kind_of(field.type) != "data"]
    return _File(pooling.joined([chunk for chunk, _ in read]), shown.select(plain))
