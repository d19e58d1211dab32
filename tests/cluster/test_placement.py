from dataclasses import replace

import numpy as np
import pytest

from hpcc_dl.cluster import placement
from hpcc_dl.cluster.placement import Load, Offer
from hpcc_dl.data.sampler import shard_of, shuffled
from hpcc_dl.errors import OptionError


def nodes(*gpus, processes=1, cores=8):
    return [
        Offer(f"node{node}", list(range(cores)), [f"GPU-{node}-{n}" for n in range(count)])
        for _ in range(processes)
        for node, count in enumerate(gpus)
    ]


def seeing(*cards):
    """Processes of one host, each in a container that has the cards of these letters."""
    return [Offer("pod", [0, 1], list(own), f"pod/{n}") for n, own in enumerate(cards)]


@pytest.mark.parametrize(
    ("offers", "device", "workers", "expected", "nccl"),
    [
        (nodes(3), "auto", None, [(0, 0), (0, 1), (0, 2)], True),
        (nodes(2, processes=4), "auto", None, [(0, 0), (1, 1)], True),
        (nodes(1, processes=3), "auto", 3, [(0, 0), (1, 0), (2, 0)], False),
        (nodes(0, 2), "auto", None, [(1, 0), (1, 1)], True),
        (nodes(0, 1), "auto", 2, [(1, 0), (0, None)], False),
        (nodes(0, 1), "gpu", 2, [(1, 0), (1, 0)], False),
        (nodes(2, 2), "cpu", None, [(0, None), (1, None)], False),
        (seeing("a", "b"), "auto", None, [(0, 0), (1, 0)], True),
        (seeing("ab", "cd"), "auto", None, [(0, 0), (0, 1), (1, 0), (1, 1)], True),
        (seeing("ab", "b"), "auto", None, [(0, 0), (1, 0)], True),
        (seeing("a", "a"), "auto", 2, [(0, 0), (1, 0)], False),
    ],
    ids=[
        "gpus a worker",
        "more workers",
        "shared",
        "cpu node",
        "mixed",
        "gpu only",
        "cpu",
        "slurm",
        "a pod's containers",
        "overlapping",
        "time slices of one card",
    ],
)
def test_devices_are_given_out(offers, device, workers, expected, nccl):
    slots = placement.slots(offers, device, workers or placement.most(offers, device))
    assert [(slot.process, slot.gpu) for slot in slots] == expected
    assert placement.each_has_own_gpu(offers, slots) == nccl


@pytest.mark.parametrize(
    ("offers", "workers", "expected"),
    [
        (nodes(4), 1, [[0, 1, 2, 3]]),
        (nodes(5, processes=2), 2, [[0, 2, 4], [1, 3]]),
        (nodes(2, 3), 3, [[0], [1], [0, 1, 2]]),
        (nodes(2), 3, [[0], [1], [0]]),
        (nodes(0, 1), 2, [[0], []]),
        (seeing("ab", "b"), 2, [[0], [0]]),
    ],
)
def test_a_jobs_workers_choose_among_different_gpus(offers, workers, expected):
    slots = placement.slots(offers, "auto", workers)

    assert [list(placement.gpu_choices(offers, slots, slot)) for slot in slots] == expected


def test_a_gpu_that_no_worker_has_is_refused():
    with pytest.raises(OptionError, match="expected a GPU"):
        placement.slots(nodes(0, 0), "gpu", 1)


def test_hosts_are_used_in_turn_and_their_cores_shared_out():
    offers = [Offer("a", [0, 1], []), Offer("a", [2, 3], []), Offer("b", [0], [])]
    assert [(slot.process, slot.cores) for slot in placement.slots(offers, "auto", 2)] == [
        (0, (0, 1, 2, 3)),
        (2, (0,)),
    ]
    cores = [slot.cores for slot in placement.slots(offers, "auto", 5)]
    assert cores == [(0,), (0,), (2, 3), (1,), (0,)]


def test_each_worker_stays_on_its_own_numa_node():
    odd, even = [1, 3, 5, 7], [0, 2, 4, 6]
    offers = [Offer("a", cores, []) for cores in (odd, even, odd, even)]

    cores = [slot.cores for slot in placement.slots(offers, "auto", 4)]

    assert cores == [(1, 3), (0, 2), (5, 7), (4, 6)]


def test_a_worker_that_sits_out_in_a_pod_leaves_its_cores_to_no_other():
    load = Load(operations=2e10, weight_bytes=5e6, data_bytes=10**8, steps=10_000)
    bare = nodes(0, processes=2, cores=64)
    in_pod = [replace(offer, container=f"pod/{n}", quota=3) for n, offer in enumerate(bare)]

    assert [placement.worth_using(offers, "auto", load) for offers in (bare, in_pod)] == [1, 2]
    slots = placement.slots(in_pod, "auto", 3)
    assert [placement.in_its_container(in_pod, slots, slot) for slot in slots] == [2, 1, 2]


@pytest.mark.parametrize(
    ("load", "workers"),
    [
        (Load(operations=5e8, weight_bytes=3e6, data_bytes=10**8, steps=10_000), 1),
        (Load(operations=3e12, weight_bytes=5e6, data_bytes=10**8, steps=10_000), 8),
        (Load(operations=3e11, weight_bytes=5e6, data_bytes=10**8, steps=1), 1),
        (Load(operations=1e6, weight_bytes=3e6, data_bytes=10 * 2**30, steps=10_000), 3),
    ],
    ids=["small network", "deep network", "one step", "much data"],
)
def test_as_many_workers_are_used_as_pay(load, workers):
    assert placement.worth_using(nodes(*[0] * 8), "auto", load) == workers


@pytest.mark.parametrize("workers", [2, 4, 8])
def test_every_batch_draws_evenly_on_the_workers_and_on_a_sorted_file(workers):
    ordinals = np.flatnonzero(np.random.default_rng(0).random(60_000) > 0.1) + 1
    order = shuffled(ordinals, seed=0, epoch=1)
    batches = ordinals[order[: 400 * 128]].reshape(400, 128)
    drawn = np.array([np.bincount(shard_of(batch, workers)) for batch in batches])

    assert sorted(order) == list(range(len(ordinals)))
    assert (order != shuffled(ordinals, seed=0, epoch=2)).mean() > 0.99
    # Drawn at random, two workers' shares of 128 would stray by 5.7.
    assert drawn.std() < 1
    assert np.abs(batches.mean(1) - 30_000).max() < 5 * 60_000 / np.sqrt(12 * 128)
