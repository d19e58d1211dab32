"""What the scheduler runs: it starts a worker on each of the job's nodes, and records the end.

With the job's folder alone it leads the job. With NAME=VALUE after that it becomes one worker.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

from hpcc_dl.cluster.schedulers.interface import Node
from hpcc_dl.cluster.schedulers.job import LAUNCHER, SCHEDULERS, Job, load
from hpcc_dl.disk import write_whole
from hpcc_dl.errors import DeepLearningError

# The first worker seen to fail may only have lost another, whose own report is on its way.
_GRACE_SECONDS = 3


def lead(job: Job) -> int:
    for earlier in (job.rendezvous, job.failure):  # left by a run that was requeued
        earlier.unlink(missing_ok=True)
    try:
        failure = _run_workers(job)
    except (DeepLearningError, OSError) as error:
        failure = str(error)
    if not failure:
        job.success.touch()
        return 0
    print(failure, flush=True)
    write_whole(job.failure, failure.encode(errors="replace"))
    return 1


def work(job: Job, variables: Sequence[str]) -> None:
    os.chdir(job.folder.parent)
    os.environ.update(variable.partition("=")[::2] for variable in variables)
    os.environ["HPCC_DL_RENDEZVOUS"] = str(job.rendezvous)
    os.execv(job.command[0], list(job.command))


def _run_workers(job: Job) -> str:
    """Says which workers failed, if any did."""
    scheduler = SCHEDULERS[job.scheduler]
    nodes = scheduler.granted()
    print("Running on " + ", ".join(f"{n.name} (cores: {n.cores})" for n in nodes), flush=True)
    workers = {}
    for rank, node in enumerate(nodes):
        variables = [f"{name}={value}" for name, value in _variables(nodes, rank).items()]
        workers[node.name] = subprocess.Popen(
            [*(scheduler.remote(node) if rank else []), *LAUNCHER, job.folder, *variables],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    return _watch(workers)


def _variables(nodes: Sequence[Node], rank: int) -> dict[str, object]:
    own: dict[str, object] = {"OMP_NUM_THREADS": nodes[rank].cores, "PYTHONUNBUFFERED": 1}
    if len(nodes) == 1:
        return own
    # With port 0 the first worker takes a free one, and tells the others in the rendezvous file.
    group = {"WORLD_SIZE": len(nodes), "MASTER_ADDR": _address_facing(nodes[1]), "MASTER_PORT": 0}
    return own | group | {"RANK": rank}


def _address_facing(other: Node) -> str:
    """Our address on the way to another node. Our own name often stands for a loopback one."""
    family, kind, _, _, address = socket.getaddrinfo(other.address, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # This sends nothing.
        return probe.getsockname()[0]


def _watch(workers: dict[str, "subprocess.Popen[bytes]"]) -> str:
    relays = [
        Thread(target=_relay, args=(worker, f"[{name}] " if rank else ""), daemon=True)
        for rank, (name, worker) in enumerate(workers.items())
    ]
    for relay in relays:
        relay.start()
    codes: list[int | None] = [None]
    while None in codes and not any(codes):
        time.sleep(0.2)
        codes = [worker.poll() for worker in workers.values()]
    deadline = time.monotonic() + _GRACE_SECONDS
    for relay in relays:
        relay.join(max(0, deadline - time.monotonic()))
    failures = [_failure(name, code) for name, worker in workers.items() if (code := worker.poll())]
    for worker in workers.values():
        worker.terminate()  # The scheduler ends whatever outlives the job.
    return " ".join(failures)


def _relay(worker: "subprocess.Popen[bytes]", prefix: str) -> None:
    for line in worker.stdout or ():
        os.write(sys.stdout.fileno(), prefix.encode() + line)


def _failure(node: str, code: int) -> str:
    how = f"was stopped ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    return f"The worker on {node} {how}."


if __name__ == "__main__":
    _, folder, *given = sys.argv
    if given:
        work(load(Path(folder)), given)
    else:
        sys.exit(lead(load(Path(folder))))
