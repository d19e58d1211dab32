"""A workunit's messages have about ten lines of progress."""

from types import SimpleNamespace

import numpy as np
import pytest

from hpcc_dl.config import FitOptions
from hpcc_dl.jobs.fit import fit
from hpcc_dl.progress import tell
from making import Log, mlp, records


@pytest.mark.parametrize("total", [1, 2, 9, 10, 11, 30, 1_000, 20_000])
def test_ten_lines_are_notes_with_the_first_two_and_the_last_among_them(total):
    notes, details = [], []
    listener = SimpleNamespace(note=notes.append, detail=details.append)

    for done in range(1, total + 1):
        tell(listener, done, done, total)

    assert len(notes) == min(10, total)
    assert (notes[:2], notes[-1]) == ([1, 2][:total], total)
    assert len(details) == total - len(notes)


def test_a_run_that_stops_early_notes_its_last_epoch():
    random, log = np.random.default_rng(0), Log()
    log.detail = lambda _: None
    data = records({"x": random.normal(size=60), "y": random.random(60) < 0.5}, target="y")

    model = fit(mlp(4), data, FitOptions(epochs=5_000, patience=16, learning_rate=0.3), log)

    lines = [note.partition("/")[0] for note in log.notes if note.startswith("Epoch")]
    assert 3 < len(lines) <= 10
    assert lines[-1] == f"Epoch {len(model.provenance.history)}"
