"""Runs jobs with the platform's dfuplus, which exits with 0 whether or not they succeed."""

import re
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass, field
from ipaddress import ip_address
from subprocess import PIPE, STDOUT, CompletedProcess
from typing import Any
from urllib.parse import SplitResult, urlsplit

from hpcc_dl.errors import DeepLearningError

_PLATFORM_PROGRAMS = "/opt/HPCCSystems/bin"
_ANSWER_SECONDS = 60
_JOB_SECONDS = 600
_POLL_SECONDS = 0.5
_UNDER_WAY = re.compile(r"status: (queued|scheduled|unknown)$|^\d+% Done", re.MULTILINE)


def find_program(name: str = "dfuplus") -> str:
    program = shutil.which(name) or shutil.which(name, path=_PLATFORM_PROGRAMS)
    if not program:
        raise DeepLearningError(
            f"This command needs {name}, which is neither on the PATH nor in "
            f"{_PLATFORM_PROGRAMS}.\nRun it on a node of the cluster. A data set can also come "
            "from `hpcc-dl datasets get`, and be sprayed in ECL Watch."
        )
    return program


def run_program(
    command: list[str], seconds: int, if_late: str, **options: Any
) -> CompletedProcess[str]:
    """All that the program prints is in `stdout`."""
    try:
        return subprocess.run(
            command, stdout=PIPE, stderr=STDOUT, errors="replace", timeout=seconds, **options
        )
    except subprocess.TimeoutExpired as error:
        raise DeepLearningError(if_late) from error


@dataclass(frozen=True)
class Dfuplus:
    server: str
    username: str = ""
    password: str = field(default="", repr=False)
    program: str = field(default_factory=find_program)

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.server if "//" in self.server else f"//{self.server}")

    def own_address(self) -> str:
        """This machine, as the server knows it. The server takes "." for itself."""
        if self.url.hostname in (None, "."):
            return "."
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((self.url.hostname, 8010))  # which only finds the route
                own, servers = probe.getsockname()[0], probe.getpeername()[0]
        except OSError as error:
            raise DeepLearningError(
                f"The server {self.server} cannot be reached: {error.strerror}. Check --server."
            ) from None
        return "." if own == servers or ip_address(own).is_loopback else own

    def run_job(self, **options: object) -> None:
        """Submits a DFU workunit, and returns when it has succeeded."""
        # Left to wait by itself, dfuplus sleeps ten seconds before its second look.
        answer = self._ask(nowait=1, **options)
        submitted = re.search(r"Submitted WUID (\S+)", answer)
        if not submitted:
            raise DeepLearningError(
                f"The server {self.server} did not take the job. Is the platform running? "
                f"Check --server, --drop-zone and --username. dfuplus said:\n{answer}"
            )
        self._wait_for(submitted[1])

    def remove(self, name: str) -> None:
        """Deletes a logical file, if it is there."""
        self._ask(action="remove", name=name)

    def origins(self, name: str) -> list[str] | None:
        """The files that a logical file was sprayed from, or None if it is not there."""
        described = self._ask(action="savexml", srcname=name)
        found = re.findall(r'<Origin\s[^>]*?\bname="([^"]*)"', described)
        return found if re.search(r"<(Super)?File\b", described) else None

    def _wait_for(self, workunit: str) -> None:
        deadline = time.monotonic() + _JOB_SECONDS
        while _UNDER_WAY.search(status := self._ask(action="status", wuid=workunit)):
            if time.monotonic() > deadline:
                self._ask(action="abort", wuid=workunit)
                raise DeepLearningError(
                    f"Gave up on DFU workunit {workunit} after {_JOB_SECONDS} seconds. "
                    "Is the DFU server running?"
                )
            time.sleep(_POLL_SECONDS)
        if f"{workunit} Finished" not in status:
            raise DeepLearningError(f"DFU workunit {workunit} failed. dfuplus said:\n{status}")

    def _ask(self, **options: object) -> str:
        options |= {"server": self.server, "username": self.username}
        run = run_program(
            [self.program, *(f"{key}={value}" for key, value in options.items())],
            _ANSWER_SECONDS,
            f"The server {self.server} did not answer within {_ANSWER_SECONDS} seconds. "
            "Is the platform running? Check --server.",
            # In a session of its own dfuplus has no terminal, and reads the password from here.
            input=f"{self.password}\n",
            start_new_session=True,
        )
        return run.stdout.removeprefix(f"{self.username}'s password:").strip()
