"""What the platform's Helm chart tells a process. It also runs on the platform's own Python."""

import os
import socket
from pathlib import Path


def is_here() -> bool:
    return "MY_POD_NAME" in os.environ


def container() -> str:
    """Names what shares memory and processes. A pod's containers share only their host's name."""
    own = f"/{Path('/proc/self/ns/mnt').stat().st_ino}" if is_here() else ""
    return socket.gethostname() + own


def settings() -> str:
    """Where a site sets environment variables, in words."""
    return "the engine's env in the Helm chart's values" if is_here() else "/etc/hpcc-dl/settings"


def command(process: int) -> "tuple[str, dict[str, str]]":
    """The name of a process's program, and its flags of the form `--name=value`."""
    program, *words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
    return Path(program).name, dict(word.partition("=")[::2] for word in words)
