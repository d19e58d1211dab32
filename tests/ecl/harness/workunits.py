"""A cluster with the bundle and its runtime installed, and the workunits that run on it."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil

from ecl.harness.cluster import Cluster, platform_home
from hpcc_dl.embed.link import link

CHECKOUT = Path(__file__).parents[3]
IMPORTS = "IMPORT model, Datasets FROM DeepLearning.ECL;\n"
# With a virtual environment first on PATH, the platform's Python would take it for its own.
PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"


class Workunit:
    def __init__(self, finished: subprocess.CompletedProcess) -> None:
        self.text = finished.stdout + finished.stderr
        found = re.search(r"<Result>.*</Result>", finished.stdout, re.DOTALL)
        self._root = ElementTree.fromstring(found[0] if found else "<Result/>")
        self.failed = finished.returncode != 0

    def __getitem__(self, name: str):
        """A result's rows, or a scalar result's value."""
        rows = [_row(row) for row in self._root.findall(f"Dataset[@name='{name}']/Row")]
        return rows[0][name] if len(rows) == 1 and list(rows[0]) == [name] else rows

    def messages(self, kind: str) -> list[str]:
        """`kind` is Info, Warning or Exception."""
        return [message.text for message in self._root.findall(f"{kind}/Message")]

    @property
    def error(self) -> str:
        assert self.failed, self.text
        return "\n".join(self.messages("Exception")) or self.text

    @property
    def trainings(self) -> int:
        return sum("DeepLearning: Training a " in message for message in self.messages("Info"))


class Site:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.temporary = cluster, cluster.folder / "tmp"
        self.patience = 180  # seconds, after which a workunit is taken to hang
        self._numbers = itertools.count(1)

    def attempt(self, program: str | Path, target: str = "thor", *flags: str, **stored) -> Workunit:
        argv = self._argv(program, target, *flags, *(f"-X{k}={v}" for k, v in stored.items()))
        return Workunit(self.cluster.run(*argv, timeout=self.patience))

    def run(self, program: str | Path, target: str = "thor", *flags: str, **stored) -> Workunit:
        workunit = self.attempt(program, target, *flags, **stored)
        assert not workunit.failed, workunit.text
        return workunit

    def start(self, program: str, target: str, name: str) -> subprocess.Popen:
        command = self.cluster.command(*self._argv(program, target, f"--name={name}"))
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.cluster.folder, stdout=pipe, stderr=pipe, text=True
        )

    def spray(self, name: str, *flags: str | Path) -> None:
        command = Path(sys.executable).with_name("hpcc-dl")
        self.check(
            command, "datasets", "spray", name, "--drop-zone", self.cluster.drop_zone, *flags
        )

    def check(self, *argv: str | Path) -> str:
        finished = self.cluster.run(*argv)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def dropped(self, name: str, content: bytes) -> str:
        """Puts a file in the drop zone, and gives the name by which ECL reads it from there."""
        path = self.cluster.drop_zone / name
        path.write_bytes(content)
        return "~file::127.0.0.1" + re.sub("[A-Z]", r"^\g<0>", str(path)).replace("/", "::").lower()

    def logged(self, text: str) -> bool:
        """Whether any of the platform's logs has this."""
        return any(text.encode() in log.read_bytes() for log in self.cluster.logs.rglob("*.log"))

    def processes(self, name: str) -> list[psutil.Process]:
        found = []
        for process in self.cluster.processes():
            with suppress(psutil.Error):
                found += [process] if process.name() == name else []
        return found

    def _argv(self, program: str | Path, target: str, *flags: str) -> list[str | Path]:
        if isinstance(program, str):
            path = self.cluster.folder / f"program{next(self._numbers)}.ecl"
            path.write_text(program if "IMPORT model" in program else IMPORTS + program)
            program = path
        return ["ecl", "run", target, program, *flags]


@contextmanager
def open_site(folder: Path) -> Iterator[Site]:
    """Starts a cluster whose runtime is this Python, and installs the bundle on it."""
    link(folder / "site/sitecustomize.py")
    (folder / "tmp").mkdir()
    variables = {
        "PATH": os.pathsep.join([str(platform_home() / "bin"), PLAIN_PATH]),
        "PYTHONPATH": str(folder / "site"),
        "TMPDIR": str(folder / "tmp"),
    }
    bundle = folder / "download/DeepLearning"
    shutil.copytree(CHECKOUT, bundle, ignore=shutil.ignore_patterns(".*"))
    with Cluster(folder, variables) as cluster:
        site = Site(cluster)
        site.check("ecl", "bundle", "install", bundle)
        yield site


def wait_for(condition, what: str, seconds: float = 120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.1)
    return found


def _row(element: ElementTree.Element) -> dict:
    """A field with an XPATH repeats its tag for each item, so tests output such fields alone."""
    return {child.tag: _value(child) for child in element}


def _value(element: ElementTree.Element):
    if len(element):
        return list(map(_value, element)) if element[0].tag in ("Row", "Item") else _row(element)
    text = element.text or ""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text, text)
