"""Answers model.doctor(): one worker's findings, and whether it can reach the others."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from hpcc_dl import pod
from hpcc_dl.cluster import rendezvous
from hpcc_dl.cluster.rendezvous import World
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import OptionError, WorkerError
from hpcc_dl.jobs.doctor import Problem, examine, versions_in_use
from hpcc_dl.worker.caller import Caller


def answer(caller: Caller, request: dict[str, Any]) -> None:
    """Gives this worker's own row, so that it arrives even where the workers cannot meet."""
    for _ in range(3):  # the model, the validation rows and the data, all empty
        list(caller.blocks())
    if (timeout := request["options"]["timeout"]) <= 0:
        raise OptionError(f"timeout: expected more than 0 seconds, received {timeout:g}.")
    rank, size, host, port = request.get("place", (0, 1, "", 0))
    findings = replace(examine(), worker=rank + 1)

    def give(problems: list[Problem], reaches_others: bool) -> None:
        problems = findings.problems + problems
        caller.result(replace(findings, problems=problems, reaches_others=reaches_others))
        wire.send(caller.line, Kind.END)

    def give_fault(fault: str) -> None:
        remedy = (
            "Let the pods of Thor's workers reach each other on every TCP port, as the chart's own "
            "NetworkPolicy does. If a pod is only slow, raise timeout."
            if pod.is_here()
            else "Let Thor's nodes reach each other on every TCP port in "
            "net.ipv4.ip_local_port_range. If a node is only slow, raise timeout."
        )
        give([Problem(fault.removesuffix(" model.doctor() tells."), remedy)], False)

    def abandon(fault: str) -> NoReturn:
        try:
            give_fault(fault)
        finally:
            os._exit(1)

    try:
        problems = _meet(World(rank, size, host, port), timeout, abandon) if size > 1 else []
    except WorkerError as error:
        give_fault(str(error))
    except RuntimeError as error:  # torch's own, as when the first worker cannot reach itself
        give_fault(f"Worker {rank + 1} could not meet the others at {host}:{port}: {error}")
    else:
        give(problems, True)


def _meet(world: World, timeout: float, abandon: Callable[[str], NoReturn]) -> list[Problem]:
    server_socket = None if world.rank else rendezvous.listen(world.host, world.port)
    own = versions_in_use().split(", ")
    with rendezvous.joined(replace(world, server_socket=server_socket), timeout, abandon) as group:
        first = group.all_gather(own)[0]
    # Nodes may differ in their Python, and in the build of PyTorch that their cards need.
    ours, theirs = ({one.partition("+")[0] for one in versions[1:]} for versions in (own, first))
    if ours == theirs:
        return []
    differing = f"This worker has {', '.join(own)}, and Worker 1 has {', '.join(first)}."
    return [Problem(differing, "Run scripts/install --all-nodes, then restart Thor and Roxie.")]
