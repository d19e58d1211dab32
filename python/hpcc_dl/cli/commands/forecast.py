"""The command that forecasts series."""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from hpcc_dl.cli import flags
from hpcc_dl.cli.inputs import open_records
from hpcc_dl.cli.runs import load
from hpcc_dl.config import EvaluateOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.inference import forecasts
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.inference.series_explainer import explain_series
from hpcc_dl.records import files
from hpcc_dl.records.selection import Selection

_ADDED = ("value", "low", "high")


def forecast(arguments: argparse.Namespace) -> None:
    model = load(arguments.model, arguments)
    windowing = forecasts.windowing_of(model)
    own = [field.name for field in (*windowing.keys, windowing.time)]
    reasons = ["baseline", *(f"{one.name}_effect" for one in windowing.features)]
    names = [arguments.prefix + name for name in (*_ADDED, *reasons * arguments.explain)]
    for name in {name.lower() for name in own} & {name.lower() for name in names}:
        raise OptionError(
            f'The series already have a column "{name}". Use --prefix, as in --prefix dl_.'
        )
    scorer = Scorer(model, flags.read(arguments, EvaluateOptions))
    chunks = open_records(arguments.file, arguments, Selection(), model).gather("forecast from")

    def batches() -> Iterator[pa.RecordBatch]:
        for chunk in chain.from_iterable(map(scorer.pieces, chunks)):
            found = forecasts.forecast(scorer, chunk)
            series = np.arange(len(chunk)).repeat(windowing.horizon)
            columns = [
                *(key.take(series) for key in found.keys),
                *(part.ravel() for part in found[1:]),
            ]
            if arguments.explain:
                explained = explain_series(scorer, chunk)
                columns += [explained.baselines, *explained.effects.T]
            yield pa.record_batch(columns, own + names)

    files.write_csv(batches(), sys.stdout)
