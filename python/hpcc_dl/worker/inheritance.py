"""Frees the supervisor of what it has inherited from the platform's process that started it."""

import ctypes
import math
import os
import signal
from contextlib import suppress
from pathlib import Path

from hpcc_dl import machine, pod

_MPOL_DEFAULT = 0


def shed() -> None:
    """For before the libraries load, as OpenMP counts the cores only then."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))  # within any cpuset
    with suppress(OSError):  # without this library, Thor cannot have bound its memory to a node
        ctypes.CDLL("libnuma.so.1").set_mempolicy(_MPOL_DEFAULT, None, 0)


def keep_to_the_charts_request(engine: int) -> None:
    """The chart's `cpu` is a request and no limit, so only the engine's configuration tells it."""
    program, flags = pod.command(engine)
    if "--config" not in flags:
        return
    import yaml

    section, own = {
        "thorslave_lcr": ("thor", "workerResources"),
        "thormaster_lcr": ("thor", "managerResources"),
        "roxie": ("roxie", "channelResources" if "--channels" in flags else "serverResources"),
    }.get(program, (program, "resources"))
    settings = yaml.safe_load(Path(flags["--config"]).read_bytes()).get(section, {})
    if cpu := str((settings.get(own) or settings.get("resources") or {}).get("cpu", "")):
        cores = float(cpu[:-1]) / 1000 if cpu.endswith("m") else float(cpu)
        os.environ[machine.REQUEST] = str(max(1, math.ceil(cores)))
