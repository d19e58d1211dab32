"""Sends the checkout to each node of the cluster, and runs its scripts/install there."""

import os
import re
import shlex
import socket
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import checkout

_AT_ONCE = 8
_SSH = ("ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "--")
_SCRIPT = """set -e
folder=$(mktemp -d -p "${{TMPDIR:-/var/tmp}}")
trap 'rm -rf "$folder"' EXIT
tar -x --no-same-owner -C "$folder"
cd "$folder"
nearest={prefix}
while [ ! -e "$nearest" ]; do nearest=$(dirname "$nearest"); done
if [ -w "$nearest" ]; then sudo=; else sudo='sudo -n'; fi
$sudo {command}"""


def install(addresses: Sequence[str], flags: list[str], prefix: Path, wheels: Path | None) -> None:
    """Every node is tried, whichever others fail."""
    python = [f"PYTHON={os.environ['PYTHON']}"] if os.environ.get("PYTHON") else []
    command = ["env", *python, "scripts/install", *flags, *(["--wheels=wheels"] if wheels else [])]
    script = _SCRIPT.format(prefix=shlex.quote(str(prefix)), command=shlex.join(command))
    own = [address for address in addresses if _is_own(address)]
    nodes = [address for address in addresses if address not in own[1:]]
    with tempfile.NamedTemporaryFile(dir=os.environ.get("TMPDIR", "/var/tmp")) as archive:
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for file in checkout.files():
                tar.add(file, file.relative_to(checkout.ROOT))
            if wheels:
                tar.add(wheels, "wheels")

        def succeeds(node: str) -> bool:
            shell = ["sh", "-c", script]
            with Path(archive.name).open("rb") as files:
                finished = subprocess.run(
                    shell if node in own else [*_SSH, node, shlex.join(shell)],
                    stdin=files,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    errors="replace",
                )
            lines = (f"{_name(node)}: {line}\n" for line in finished.stdout.splitlines())
            print("".join(lines), end="", flush=True)
            return not finished.returncode

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            outcomes = dict(zip(nodes, pool.map(succeeds, nodes), strict=True))
    if failed := [_name(node) for node in nodes if not outcomes[node]]:
        raise DeepLearningError(
            f"{len(failed)} of {len(nodes)} nodes failed: {', '.join(failed)}. Each needs ssh and "
            "sudo without a password. Mend what they said above, and run this again."
        )


def _name(address: str) -> str:
    return socket.gethostname() if address == "." else address


def _is_own(address: str) -> bool:
    own = re.findall(r"(\S+)\s+/32 host LOCAL", Path("/proc/net/fib_trie").read_text())
    with suppress(OSError):  # ssh may know the name, or will say that it does not
        return address == "." or socket.gethostbyname(address) in own
    return False
