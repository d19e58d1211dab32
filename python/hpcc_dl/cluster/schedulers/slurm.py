"""Speaks to Slurm."""

import os
import shlex
from pathlib import Path

from hpcc_dl.cluster.schedulers.interface import Node, Resources, Status, ask, check_folder
from hpcc_dl.errors import OptionError

_RUNNING = ("RUNNING", "COMPLETING")


def submit(script: Path, log: str, resources: Resources) -> str:
    if resources.pe:
        raise OptionError("--pe is an option of sge, but the scheduler is slurm.")
    check_folder(script, "%\\")
    wanted = {
        "job-name": script.parent.name,
        "output": log,
        "open-mode": "append",  # for a job that is requeued
        "nodes": resources.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": resources.cores,
        "gres": resources.gpus and f"gpu:{resources.gpus}",
        "time": resources.time_limit,
        "partition": resources.queue,
    }
    flags = shlex.split(resources.scheduler_flags)
    flags += [f"--{name}={value}" for name, value in wanted.items() if value]
    answer = ask("sbatch", *flags, "--parsable", script.name, folder=script.parent)
    return answer.split()[-1].partition(";")[0]


def status(job_id: str, name: str) -> Status | None:
    # Asked for by its id, a job that has been forgotten is an error like any other.
    listed = ask("squeue", "--all", "--noheader", f"--name={name}", "--format=%i %T %r")
    for line in listed.splitlines():
        found, state, reason = line.split(maxsplit=2)
        if found == job_id:
            why = "" if reason == "None" else reason
            return Status("running") if state in _RUNNING else Status("waiting", why)
    return None


def cancel(job_id: str) -> None:
    ask("scancel", job_id)


def granted() -> list[Node]:
    cores = int(os.environ["SLURM_CPUS_PER_TASK"])
    names = f"--nodes={os.environ['SLURM_JOB_NODELIST']}"
    listed = ask("sinfo", "--all", "--noheader", "--Node", names, "--format=%N %o")
    addresses = dict(map(str.split, listed.splitlines()))  # a node has a line in each partition
    nodes = [Node(name, address, cores) for name, address in addresses.items()]
    return sorted(nodes, key=lambda node: node.name != os.environ["SLURMD_NODENAME"])


def remote(node: Node) -> list[str]:
    one_task = ("--nodes=1", "--ntasks=1", f"--cpus-per-task={node.cores}")
    return ["srun", "--export=ALL", f"--nodelist={node.name}", *one_task]
