"""The connections between workers."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.distributed import HashStore

from ecl.harness.workunits import wait_for
from hpcc_dl.cluster import rendezvous
from hpcc_dl.cluster.process_group import connect
from processes import together


def test_only_the_socket_thread_is_made_to_wait_its_turn():
    before = set(Path("/proc/self/task").iterdir())
    gloo = connect(HashStore(), 0, 1, "127.0.0.1", timeout=10)
    gloo.allreduce([values := torch.ones(3)]).wait()

    started = set(Path("/proc/self/task").iterdir()) - before
    (patient,) = [one for one in started if os.sched_getscheduler(int(one.name)) == os.SCHED_BATCH]
    wait_for(lambda: (patient / "comm").read_text() == "gloo_tcp_loop\n", "it to name itself", 30)
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    assert values.tolist() == [1, 1, 1]


def test_the_heartbeat_goes_on_while_nccl_waits_on_the_store(monkeypatch):
    def nccl(store, *_):
        """Waits as NCCL does for the first worker's id."""
        with suppress(RuntimeError):
            store.wait(["an id that never comes"], timedelta(seconds=1.5))

    nccl.Options = SimpleNamespace
    monkeypatch.setattr(torch.distributed, "ProcessGroupNCCL", nccl, raising=False)

    def beats(world, log):
        with rendezvous.joined(world, 60, log.abandon) as group:
            before = group.store.add("beat/0", 0)
            group.use_nccl(torch.device("cpu"))
            return group.store.add("beat/0", 0) - before

    # A silenced heartbeat gives one beat as the wait ends.
    assert together(1, beats)[0] > 1
