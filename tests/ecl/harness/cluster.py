"""Starts a private, throw-away cluster from the HPCC Systems platform that is installed.

The platform has no authentication and listens on every interface, so the cluster lives in Linux
namespaces of its own, whose only interface is loopback. Its files all lie under one folder, at the
same paths inside and outside. Several clusters can run at once.
"""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import psutil

THOR_WORKERS = 2
START_SECONDS = 180

# This path is compiled into the platform. The files in it name its other folders.
CONFIG = Path("/etc/HPCCSystems")

_IS_ROOT = os.geteuid() == 0
_UNSHARE = [
    *("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *([] if _IS_ROOT else ["--map-root-user"]),
]
_NSENTER = [
    *("nsenter", "--net", "--mount", "--pid"),
    *([] if _IS_ROOT else ["--user", "--preserve-credentials"]),
]

# Process 1. Bash reaps orphans while it waits for cat, and cat ends with the Python that holds its
# input, however that dies. The kernel then ends everything else in the namespace.
_INIT = """
set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
mount --bind "$1" "$2"
# The daemons would overwrite the process id files of a cluster on the host.
[ ! -d /var/run/HPCCSystems ] || mount -t tmpfs tmpfs /var/run/HPCCSystems
echo up
cat
exit"""

# A daemon writes the file $SENTINEL once it is ready. As on a real cluster, one that stops after
# that is started again.
_RESTART = 'while rm -f "$SENTINEL"; do {}; [ -e "$SENTINEL" ] || exit 1; done'

_THOR = """
. ./setvars
master=--master=$THORMASTER:$THORMASTERPORT
for ((n = 0; n < slavespernode; n++)); do
    thorslave_lcr $master --slave=.:$((THORSLAVEPORT + n * localthorportinc)) \
        --slavenum=$((n + 1)) --slaveprocessnum=$n --logDir="$logs" &
done
thormaster_lcr $master
kill -KILL $(jobs -p)
wait"""

# By their names in the default environment.xml. Each stage needs the one before it.
_STAGES = (
    {
        "mydali": "daserver",
        "mydafilesrv": 'dafilesrv --logDir="$logs" --name=mydafilesrv',
    },
    {
        "myeclccserver": "eclccserver",
        "mythor": _THOR,
        "myroxie": "roxie --topology=RoxieTopology.xml --logfile --stdlog=0",
        "myesp": "esp",
        "myeclagent": "agentexec",
        "mydfuserver": "dfuserver",
    },
)


def unavailable() -> str | None:
    """Says why no cluster can be started on this machine, or None if one can."""
    if not shutil.which("eclcc"):
        return "the HPCC Systems platform is not installed: eclcc is not on PATH"
    for part in (platform_home() / "bin/daserver", _defaults() / "environment.xml", CONFIG):
        if not part.exists():
            return f"the HPCC Systems platform is not fully installed: {part} is missing"
    for program in ("unshare", "nsenter", "setpriv"):
        if not shutil.which(program):
            return f"{program}, from util-linux, is not on PATH"
    trial = subprocess.run(_init_command(CONFIG), input="", capture_output=True, text=True)
    return f"cannot set up namespaces: {trial.stderr.strip()}" if trial.returncode else None


class Cluster:
    """The targets hthor, thor and roxie, and a drop zone, for the length of a `with` block.

    `folder` receives the cluster's files, and `env` is added to the environment of every daemon and
    command. HOME is private, and so are the bundles that are installed there.
    """

    def __init__(self, folder: Path, env: dict[str, str] | None = None) -> None:
        self.folder = folder.resolve()
        self.logs = self.folder / "log/HPCCSystems"
        self._runtime = self.folder / "lib/HPCCSystems"
        self.drop_zone = self._runtime / "mydropzone"
        self._env = {"HOME": str(self.folder / "home"), **(env or {})}
        for name, subfolders in (("PATH", ["bin"]), ("LD_LIBRARY_PATH", ["lib", "plugins"])):
            paths = [platform_home() / subfolder for subfolder in subfolders]
            paths.append(self._env.get(name, os.environ.get(name)))
            self._env[name] = os.pathsep.join(str(path) for path in paths if path)

    def __enter__(self) -> Self:
        for folder in (self.drop_zone, "etc", "home", "lock/HPCCSystems"):
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        _configure(self.folder)
        with contextlib.ExitStack() as stack:
            self._open_namespaces(stack)
            for stage in _STAGES:
                self._wait({name: self._start(name, stage[name], stack) for name in stage})
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def command(self, *argv: str | Path) -> list[str]:
        """Wraps a command to run inside, in the working directory that it is started in.

        The wrapper passes no signal on: any that ends it kills the command.
        """
        nsenter = " ".join([*_NSENTER, f"--target={self._init.pid}"])
        # Entering a mount namespace resets the working directory.
        enter = f'exec {nsenter} setpriv --pdeathsig=KILL env --chdir="$PWD" "$@"'
        variables = [f"{name}={value}" for name, value in self._env.items()]
        return ["sh", "-c", enter, "sh", *variables, *map(str, argv)]

    def run(
        self, *argv: str | Path, cwd: Path | None = None, timeout: float | None = 600
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command inside and captures its text. `cwd` defaults to the cluster's folder."""
        return subprocess.run(
            self.command(*argv),
            cwd=cwd or self.folder,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def processes(self) -> list[psutil.Process]:
        """The live processes inside, with the ids that they have outside."""
        inside = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                process = psutil.Process(pid)
                if _namespace(pid) == self._namespace and process.status() != psutil.STATUS_ZOMBIE:
                    inside.append(process)
        return inside

    def _open_namespaces(self, stack: contextlib.ExitStack) -> None:
        self._unshare = subprocess.Popen(
            _init_command(self.folder / "etc"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(self._unshare)
        if (answer := self._unshare.stdout.readline().strip()) != "up":
            raise RuntimeError(f"Cannot set up the cluster's namespaces: {answer}")
        (self._init,) = psutil.Process(self._unshare.pid).children()
        self._namespace = _namespace(self._init.pid)

    def _start(self, name: str, script: str, stack: contextlib.ExitStack) -> subprocess.Popen:
        home, logs = self._runtime / name, self.logs / name
        for folder in (home, logs):
            folder.mkdir(parents=True, exist_ok=True)
        (home / "ready").unlink(missing_ok=True)
        configgen = [
            *(platform_home() / "sbin/configgen", "-c", name, "-od", self._runtime),
            *("-env", CONFIG / "environment.xml"),
            *("-id", platform_home() / "componentfiles/configxml"),
        ]
        # configgen works in fixed folders under /tmp, so clusters take turns with it.
        script = f'flock "$1" "$@" || exit; {_RESTART.format(script)}'
        variables = [f"SENTINEL={home / 'ready'}", f"logs={logs}"]
        if (jemalloc := platform_home() / "lib/libjemalloc.so").exists():
            variables.append(f"LD_PRELOAD={jemalloc}")  # as the platform's scripts do from 10.2
        with (logs / "console.log").open("w") as console:
            daemon = subprocess.Popen(
                self.command("env", *variables, "bash", "-c", script, name, *configgen),
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        stack.callback(daemon.wait)
        stack.callback(self._stop)
        return daemon

    def _wait(self, daemons: dict[str, subprocess.Popen]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while late := [name for name in daemons if not (self._runtime / name / "ready").exists()]:
            for name in late:
                if daemons[name].poll() is not None or time.monotonic() > deadline:
                    console = (self.logs / name / "console.log").read_text(errors="replace")
                    raise RuntimeError(
                        f"{name} did not start. Its logs are in {self.logs / name}.\n"
                        f"{console[-2000:]}"
                    )
            time.sleep(0.05)

    def _stop(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._init.kill()


def platform_home() -> Path:
    return Path(shutil.which("eclcc")).resolve().parents[1]


def _defaults() -> Path:
    # As shipped: the files in CONFIG may describe a site's real cluster.
    return platform_home() / "etc/HPCCSystems/rpmnew"


def _init_command(config: Path) -> list[str]:
    return [*_UNSHARE, "bash", "-c", _INIT, "init", str(config), str(CONFIG)]


def _namespace(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/pid").readlink()


def _configure(folder: Path) -> None:
    """Writes the platform's default configuration, moved from /var to `folder`, with our Thor."""

    def moved(name: str) -> str:
        text = (_defaults() / name).read_text()
        return re.sub(r"/var(?=/(lib|lock|log|run)/)", lambda _: str(folder), text)

    (folder / "etc/environment.conf").write_text(moved("environment.conf"))
    environment = ElementTree.fromstring(moved("environment.xml"))
    environment.find("Software/ThorCluster").set("slavesPerNode", str(THOR_WORKERS))
    # Without this entry hThor and Roxie spill to the host's /var/lib.
    spill = str(folder / "lib/[NAME]/[INST]/spill")
    directories = environment.find("Software/Directories")
    ElementTree.SubElement(directories, "Category", name="spill", dir=spill)
    compiler = environment.find("Software/EclCCServerProcess")
    # Roxie's queries are otherwise compiled with -O2, which takes longer than a test's query runs.
    ElementTree.SubElement(compiler, "Option", name="optimizeLevel", value="0")
    ElementTree.ElementTree(environment).write(folder / "etc/environment.xml")
