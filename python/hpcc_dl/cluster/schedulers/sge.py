"""Speaks to Grid Engine."""

import os
import re
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from hpcc_dl.cluster.schedulers.interface import Node, Resources, Status, ask, check_folder
from hpcc_dl.errors import OptionError, WorkerError, listing, unknown


def submit(script: Path, log: str, resources: Resources) -> str:
    if resources.gpus:
        raise OptionError(
            "--gpus: each Grid Engine site has its own name for GPUs. "
            "Ask for them by it, as in --scheduler-flags='-l gpu=1'."
        )
    check_folder(script, "$")
    flags = shlex.split(resources.scheduler_flags)
    if resources.pe or resources.nodes * resources.cores > 1:
        flags += ["-pe", _environment(resources), str(resources.nodes * resources.cores)]
    if resources.time_limit:
        flags += ["-l", f"h_rt={resources.time_limit * 60}"]
    if resources.queue:
        flags += ["-q", resources.queue]
    flags += ["-N", script.parent.name, "-cwd", "-o", log, "-j", "y", "-V", "-S", "/bin/sh"]
    return ask("qsub", *flags, "-terse", script.name, folder=script.parent).split()[-1]


def status(job_id: str, name: str) -> Status | None:
    for job in ElementTree.fromstring(ask("qstat", "-u", "*", "-xml")).iter("job_list"):
        if (job.findtext("JB_job_number"), job.findtext("JB_name")) != (job_id, name):
            continue
        letters = job.findtext("state", "")
        if "E" in letters:  # It could not start, and stays in the queue until it is cancelled.
            reasons = re.findall(r"^error reason.*?: +(.*)", ask("qstat", "-j", job_id), re.M)
            return Status("failed", " ".join(reasons))
        if job.get("state") == "running":
            return Status("running")
        return Status("waiting", "held" if "h" in letters else "")
    return None


def cancel(job_id: str) -> None:
    ask("qdel", job_id)


def granted() -> list[Node]:
    if "PE_HOSTFILE" not in os.environ:
        return [Node(os.environ["HOSTNAME"], "localhost", 1)]
    slots: Counter[str] = Counter()  # a host has a line in each queue
    for host, count, *_ in map(str.split, Path(os.environ["PE_HOSTFILE"]).read_text().splitlines()):
        slots[host] += int(count)
    return [Node(host, host, cores) for host, cores in slots.items()]


def remote(node: Node) -> list[str]:
    return ["qrsh", "-inherit", "-nostdin", "-noshell", "-V", node.name]


def _environment(resources: Resources) -> str:
    """The parallel environment, once it is known to be able to give these nodes."""
    name, known = resources.pe, []
    with suppress(WorkerError):  # A site that has none fails, and qsub explains any other failure.
        known = ask("qconf", "-spl").split()
    if not name:
        raise OptionError(
            "--pe: expected a parallel environment, which Grid Engine needs for more than one "
            f"core. Found: {listing(known) or 'none'}."
        )
    if not known:
        return name
    if name not in known:
        raise OptionError(unknown("Parallel environment", name, known))
    settings = dict(re.findall(r"^(\w+) +(.*?) *$", ask("qconf", "-sp", name), re.M))
    rule, nodes, cores = settings["allocation_rule"], resources.nodes, resources.cores
    if rule == "$pe_slots" and nodes > 1:
        raise OptionError(f'--pe: "{name}" keeps a job on one node, but --nodes is {nodes}.')
    if rule.isdecimal() and int(rule) != cores:
        raise OptionError(f'--cores: expected {rule}, as "{name}" gives a node, received {cores}.')
    is_spread = nodes > 1 or (rule == "$round_robin" and cores > 1)
    if is_spread and settings["control_slaves"].upper() != "TRUE":
        raise OptionError(f'--pe: several nodes need control_slaves TRUE, which "{name}" lacks.')
    return name
