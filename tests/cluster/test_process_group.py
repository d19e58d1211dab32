"""The connections between workers."""

import os
from pathlib import Path

import torch
from torch.distributed import HashStore

from ecl.harness.workunits import wait_for
from hpcc_dl.cluster.process_group import connect


def test_only_the_socket_thread_is_made_to_wait_its_turn():
    before = set(Path("/proc/self/task").iterdir())
    gloo = connect(HashStore(), 0, 1, "127.0.0.1", timeout=10)
    gloo.allreduce([values := torch.ones(3)]).wait()

    started = set(Path("/proc/self/task").iterdir()) - before
    (patient,) = [one for one in started if os.sched_getscheduler(int(one.name)) == os.SCHED_BATCH]
    wait_for(lambda: (patient / "comm").read_text() == "gloo_tcp_loop\n", "it to name itself", 30)
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    assert values.tolist() == [1, 1, 1]
