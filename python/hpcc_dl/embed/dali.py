"""Asks Dali what ECL has no call for, through the platform's own tool."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from hpcc_dl import pod

_ANSWER_SECONDS = 4.0


def ask(server: str, *question: str) -> str:
    """Gives '' if there is no answer. The platform's own slower ways then still hold."""
    command = [str(Path("/proc/self/exe").resolve().with_name("daliadmin")), f"server={server}"]
    command += _flags_for_tls() if pod.is_here() else []
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            [*command, *question], stdout=PIPE, stderr=DEVNULL, timeout=_ANSWER_SECONDS, check=False
        )
        return answer.stdout.decode(errors="replace")
    return ""


def _flags_for_tls() -> "list[str]":
    """Only the engine's configuration tells the tool to use TLS. That of 9.2 takes no such flag."""
    config = pod.command(os.getpid())[1].get("--config", os.devnull)
    is_needed = b" mtls: true" in Path(config).read_bytes()
    return [f"--config={config}", "--componentTag=global"] if is_needed else []
