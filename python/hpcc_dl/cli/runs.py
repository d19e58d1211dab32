"""Runs each command's job, and prints what comes of it."""

import argparse
import dataclasses
import json
import re
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpcc_dl.cli import flags
from hpcc_dl.cli.inputs import open_records, open_training, open_unlabelled
from hpcc_dl.cli.paths import check_writable, read_text, rereadable, training_inputs
from hpcc_dl.cli.terminal import Terminal
from hpcc_dl.cluster import environment, sharding
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.config import FitOptions, IntervalOptions
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.inference.intervals import Intervals
from hpcc_dl.inference.scorer import Scored, Scorer
from hpcc_dl.jobs import fit, results
from hpcc_dl.jobs.describe import describe as describe_fields
from hpcc_dl.models import model as stored
from hpcc_dl.networks.description import FORMAT
from hpcc_dl.options import COUNT, items
from hpcc_dl.records import files
from hpcc_dl.records.columns import Array
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.review.by_segment import BySegment, Survey
from hpcc_dl.review.settings import SegmentOptions

_ADDED = ("prediction", "value", "confidence", "outputs", "problem")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def train(arguments: argparse.Namespace) -> None:
    selection, options = flags.read(arguments, Selection), flags.read(arguments, FitOptions)
    check_writable(arguments.out, training_inputs(arguments))
    earlier = load(arguments.start_from, arguments) if arguments.start_from else None
    network = network_text(arguments)
    data, validation = open_training(arguments, selection, earlier)
    world = environment.world(options.timeout)
    data, validation = own(data, world), validation and own(validation, world)
    with closing(Terminal()) as terminal:
        model = fit.fit(network, data, options, terminal, validation, earlier, world=world)
    if model:
        write_whole(arguments.out, stored.to_bytes(model))
        print(results.performance(model))


def evaluate(arguments: argparse.Namespace) -> None:
    model, options = load(arguments.model, arguments), flags.read(arguments, SegmentOptions)
    if arguments.roles and not options.by:
        raise OptionError("--roles: expected --by too, since the model's own roles do not change.")
    if options.by:
        with rereadable(arguments.file) as path:
            cut = Survey(model, options, labelled(path, arguments, model)).result()
            metrics = BySegment(model, options, cut, labelled(path, arguments, model)).result()
    else:
        metrics = Scorer(model, options).evaluate(labelled(arguments.file, arguments, model))
    for warning in metrics.get("warnings", ()):
        Terminal().warn(warning)
    if arguments.json:
        print(json.dumps(metrics))
        return
    figures = [(name, value) for name, value in metrics.items() if not isinstance(value, list)]
    print_table(figures + [(own["name"], own["value"]) for own in metrics.get("metrics", [])])
    for rows in filter(None, map(metrics.get, ("classes", "segments"))):
        print()
        print_rows(rows, without=("kind", "minimum", "maximum"))


def score(arguments: argparse.Namespace) -> None:
    model, options = load(arguments.model, arguments), flags.read(arguments, IntervalOptions)
    scorer, keep = Scorer(model, options), options.bad_rows == "keep"
    if options.interval and arguments.one_hot:
        raise OptionError("--interval: expected it without --one-hot, which prints only the class.")
    intervals = Intervals(scorer, options.interval) if options.interval else None
    pictures = {feature.name.lower() for feature in model.features if feature.role == "image"}

    verbatims: deque[pa.RecordBatch] = deque()

    def chunks() -> Iterator[Chunk]:
        for chunk, verbatim in open_unlabelled(arguments, model):
            verbatims.append(verbatim)
            yield chunk

    def batches() -> Iterator[pa.RecordBatch]:
        for chunk in scorer.watched(chunks()):
            verbatim = verbatims.popleft()
            scored, more = (
                intervals.score(chunk, keep) if intervals else (scorer.score(chunk, keep), {})
            )
            if arguments.one_hot:
                one_hot = scorer.task.one_hot(scored.answers.outputs).astype(np.int8)
                yield pa.record_batch({"class": _lists(one_hot, _bad(scored))})
            else:
                names = enumerate(verbatim.schema.names)
                shown = verbatim.select([i for i, name in names if name.lower() not in pictures])
                yield _with_answers(shown, scored, more, arguments.prefix)

    files.write_csv(batches(), sys.stdout)


def describe(arguments: argparse.Namespace) -> None:
    found = describe_fields(
        open_records(arguments.file, arguments, flags.read(arguments, Selection))
    )
    names = [field.name for field in dataclasses.fields(found[0])]
    print_table([names, *map(dataclasses.astuple, found)])


def labelled(path: Path, arguments: argparse.Namespace, model: stored.Model) -> Records:
    return open_records(path, arguments, flags.read(arguments, Selection), model)


def own(records: Records, world: World | None) -> Records:
    """This process's share of a file that they all read."""
    if world is None:
        return records
    return dataclasses.replace(records, chunks=sharding.own(records.chunks, world.rank, world.size))


def network_text(arguments: argparse.Namespace) -> str:
    if arguments.network:
        return read_text(arguments.network)
    if arguments.custom:
        whole = {"type": "custom", "source": read_text(arguments.custom)}
        return json.dumps({"format": FORMAT, "layers": [whole]})
    if arguments.pretrained:
        whole = {"type": "pretrained", "name": arguments.pretrained, "tune": arguments.fine_tune}
        return json.dumps({"format": FORMAT, "layers": [whole]})
    if arguments.fine_tune:
        raise OptionError("--fine-tune: expected --pretrained too.")
    layers = [
        {"type": kind, name: [COUNT.parse(f"--{kind}", size) for size in items(text)]}
        for kind, name, text in (
            ("mlp", "hidden", arguments.mlp),
            ("cnn", "filters", arguments.cnn),
        )
        if text is not None
    ]
    tabular = [{"type": "tabular"}] if arguments.tabular else []
    return json.dumps({"format": FORMAT, "layers": layers or tabular})


def load(path: Path, arguments: argparse.Namespace) -> stored.Model:
    try:
        return stored.from_bytes(stored.read_file(path), arguments.allow_code)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _with_answers(
    rows: pa.RecordBatch, scored: Scored, more: dict[str, Any], prefix: str
) -> pa.RecordBatch:
    if scored.answers.outputs.shape[1] == 1:  # when these would only repeat low and high
        more = {name: values for name, values in more.items() if name not in ("lows", "highs")}
    own, names = rows.schema.names, [prefix + name for name in (*_ADDED, *more)]
    for name in {name.lower() for name in own} & {name.lower() for name in names}:
        raise OptionError(
            f'The file already has a column "{name}". Use --prefix, as in --prefix dl_.'
        )
    (prediction, value, confidence, outputs), bad = scored.answers, _bad(scored)
    added = [
        pa.array(prediction, pa.string(), mask=bad),
        pa.array(value, mask=bad),
        pa.array(confidence, mask=bad),
        _lists(outputs, bad),
        pa.array([scored.problems.get(row) for row in range(len(bad))], pa.string()),
        *(pa.array(values, mask=bad) for values in more.values()),
    ]
    return pa.RecordBatch.from_arrays([*rows.columns, *added], [*own, *names])


def _bad(scored: Scored) -> Array:
    return np.isin(np.arange(len(scored.answers.value)), list(scored.problems))


def _lists(rows: Array, missing: Array) -> pa.Array:
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(offsets, rows.ravel(), mask=pa.array(missing))


def print_rows(rows: Sequence[Mapping[str, object]], without: Collection[str] = ()) -> None:
    names = [name for name in rows[0] if name not in without]
    print_table([names, *([row[name] for name in names] for row in rows)])


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    # A line break or an escape in a user's value must not act on the terminal.
    return "-" if value is None else _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))
