"""Batches among more rows than any worker may list."""

from types import SimpleNamespace

import numpy as np
import pytest

from hpcc_dl.data import sampler, samples
from hpcc_dl.data.sampler import Sampler

SIZES, BATCH = [700, 0, 300, 301, 300], 32
STEPS = 51


@pytest.fixture(autouse=True)
def many(monkeypatch):
    monkeypatch.setattr(samples, "MOST_ROWS", 100)
    monkeypatch.setattr(sampler, "_STEPS_A_PASS", 7)


class Ordinals:
    """A loader whose batches are its rows' ordinals."""

    def __init__(self, ordinals):
        self.ordinals = ordinals

    def __len__(self):
        return len(self.ordinals)

    def own_order(self, seed, epoch):
        return None

    def batches(self, plan, epoch):
        return (self.ordinals[rows].tolist() for rows in plan)


def steps(rank, epoch=1, start=0, arrival=1):
    ordinals = 1 + sum(SIZES[:rank]) + np.arange(SIZES[rank])[::arrival]
    comm = SimpleNamespace(rank=rank, all_gather=lambda _: SIZES)  # and it can send no rows
    batches = Sampler(Ordinals(ordinals), BATCH, 0, comm).batches(epoch, start)
    return [(rows or [], share) for rows, share in iter(batches.__next__, None)]


def test_every_row_is_in_one_batch_to_which_each_worker_gives_its_share():
    batches = []
    for parts in zip(*map(steps, range(len(SIZES))), strict=True):
        batches.append([row for rows, _ in parts for row in rows])
        assert [share for _, share in parts] == [len(rows) / len(batches[-1]) for rows, _ in parts]

    assert len(batches) == STEPS
    assert sorted(np.concatenate(batches)) == list(range(1, sum(SIZES) + 1))
    assert np.abs(np.array(list(map(len, batches[:-2]))) - BATCH).max() <= 2
    # The mean ordinal of a batch strays by 82 under a full shuffle.
    assert np.std(list(map(np.mean, batches[:-2]))) < 82


def test_an_epoch_repeats_from_any_step_however_the_rows_arrived():
    assert steps(0, start=10, arrival=-1) == steps(0)[10:] != steps(0, epoch=2)[10:]
