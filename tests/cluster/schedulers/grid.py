"""Starts a real Slurm or Grid Engine on two nodes, which are Linux namespaces of their own.

The nodes see each other and no other network. They share the disk, as a real grid's do.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

ADDRESSES = {"node1": "10.0.0.1", "node2": "10.0.0.2"}
HPCC_DL = (sys.executable, "-m", "hpcc_dl.cli")

_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
_NEEDS = {
    "slurm": ("slurmctld", "slurmd", "sbatch", "munged"),
    "sge": ("sge_qmaster", "sge_execd", "qsub", "/usr/lib/gridengine/spoolinit"),
}
_PACKAGES = {
    "slurm": "slurmctld slurmd slurm-client munge",
    "sge": "gridengine-master gridengine-exec gridengine-client",
}
_SGE_PORTS = {"SGE_QMASTER_PORT": "6444", "SGE_EXECD_PORT": "6445"}
_UNSHARE = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc")

# Process 1, on node1. It ends with the Python that holds its input, and all the rest ends with it.
_INIT = """
set -e
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind hosts /etc/hosts
mount --bind nsswitch.conf /etc/nsswitch.conf
hostname node1
touch /run/net2 /run/uts2
unshare --net=/run/net2 --uts=/run/uts2 hostname node2
node2() { nsenter --net=/run/net2 --uts=/run/uts2 "$@"; }
ip link add eth0 type veth peer name eth0 netns /run/net2
up='ip link set lo up && ip address add $0/24 dev eth0 && ip link set eth0 up'
sh -c "$up" 10.0.0.1
node2 sh -c "$up" 10.0.0.2
{ eval "$1"; } > daemons.log 2>&1 < /dev/null
echo up
cat
exit"""

_SLURM = """
mkdir /run/munge /run/keys
head -c 64 /dev/urandom > /run/keys/munge.key
chmod 600 /run/keys/munge.key
munged --force --key-file /run/keys/munge.key --log-file "$PWD/munge.log" --seed-file /run/keys/seed
slurmctld
slurmd
node2 slurmd"""

_SLURM_CONF = """ClusterName=test
SlurmctldHost=node1
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
StateSaveLocation={folder}/state
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n
SlurmdLogFile={folder}/%n.log
SlurmdPidFile=/run/%n.pid
NodeName=node[1-2] CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""

_SGE = """
tools=/usr/lib/gridengine defaults=/usr/share/gridengine/util/resources
$tools/spoolinit berkeleydb libspoolb "$PWD/spooldb" init
$tools/spooldefaults configuration configuration
$tools/spooldefaults complexes $defaults/centry
$tools/spooldefaults usersets $defaults/usersets
$tools/spooldefaults managers root
sge_qmaster  # which returns before it listens
for try in $(seq 600); do qconf -sh > /dev/null 2>&1 && break; sleep 0.1; done
qconf -ah node2
qconf -as node1,node2
qconf -ssconf | sed -E 's/^(schedule_interval).*/\\1 0:0:1/' > scheduler
qconf -Msconf scheduler
for name in spread single; do qconf -Ap $name; done
sge_execd
node2 sge_execd
qconf -sq | sed -E -e 's/^(qname).*/\\1 main/; s/^(hostlist).*/\\1 node1 node2/' \
    -e 's/^(pe_list).*/\\1 spread single/; s/^(slots).*/\\1 2/' \
    -e 's/^(load_thresholds).*/\\1 NONE/' -e "s|^(tmpdir).*|\\1 $PWD|" > queue
qconf -Aq queue"""

_PARALLEL_ENVIRONMENT = """pe_name {name}
slots 99
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule {rule}
control_slaves TRUE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


def unavailable(scheduler: str) -> str | None:
    """Says why this scheduler cannot be started on this machine, or None if it can."""
    if not all(shutil.which(program, path=_PATH) for program in _NEEDS[scheduler]):
        return f"{scheduler} is not installed: Debian's packages are {_PACKAGES[scheduler]}"
    if os.geteuid():
        return "a scheduler's daemons change user, so only root can start them"
    trial = [*_UNSHARE, "ip", "link", "add", "type", "veth"]
    tried = subprocess.run(trial, env={"PATH": _PATH}, capture_output=True, text=True)
    return f"cannot set up namespaces: {tried.stderr.strip()}" if tried.returncode else None


class Grid:
    def __init__(self, scheduler: str, init: psutil.Process, variables: dict[str, str]) -> None:
        self.scheduler, self._init, self._variables = scheduler, init, variables

    def attempt(self, *argv: str | Path, cwd: Path) -> subprocess.CompletedProcess[str]:
        """Runs a command on node1."""
        enter = ("nsenter", "--net", "--mount", "--uts", "--pid", f"--target={self._init.pid}")
        return subprocess.run(
            [*enter, "env", f"--chdir={cwd}", *argv],
            env=self._variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def run(self, *argv: str | Path, cwd: Path) -> str:
        finished = self.attempt(*argv, cwd=cwd)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout.strip()

    def runs(self, word: str) -> bool:
        """Whether any process on either node has this among its arguments."""
        for process in self._init.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if word in process.cmdline():
                    return True
        return False


@contextlib.contextmanager
def open_grid(scheduler: str, folder: Path) -> Iterator[Grid]:
    hosts = {"localhost": "127.0.0.1", **ADDRESSES}
    (folder / "hosts").write_text("".join(f"{hosts[name]} {name}\n" for name in hosts))
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    own = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SGE", "SBATCH"))}
    variables = own | {"PATH": _PATH} | (_slurm if scheduler == "slurm" else _sge)(folder)
    start = _SLURM if scheduler == "slurm" else _SGE
    with subprocess.Popen(
        [*_UNSHARE, "--kill-child", "bash", "-c", _INIT, "init", start],
        cwd=folder,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as unshare:
        if (answer := unshare.stdout.readline()) != "up\n":
            said = answer or (folder / "daemons.log").read_text()
            raise RuntimeError(f"{scheduler} did not start. Its logs are in {folder}. {said}")
        (init,) = psutil.Process(unshare.pid).children()
        grid = Grid(scheduler, init, variables)
        _wait_for_nodes(grid, folder)
        yield grid


def _slurm(folder: Path) -> dict[str, str]:
    for name in ("state", *ADDRESSES):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder))
    return {"SLURM_CONF": str(folder / "slurm.conf")}


def _sge(folder: Path) -> dict[str, str]:
    common = folder / "default/common"
    for made in (common, folder / "spooldb", folder / "qmaster", folder / "execd"):
        made.mkdir(parents=True)
    for name in ("bin", "lib", "util", "utilbin"):
        (folder / name).symlink_to(f"/var/lib/gridengine/{name}")
    (common / "act_qmaster").write_text("node1\n")
    for default, copy, changes in (
        ("bootstrap", common / "bootstrap", {"admin_user": "none"}),
        (
            "configuration",
            folder / "configuration",
            {"min_uid": 0, "min_gid": 0, "mailer": "/bin/true", "load_report_time": "0:0:1"},
        ),
    ):
        text = Path(f"/usr/share/gridengine/default-{default}").read_text()
        for name, value in changes.items():
            text = re.sub(f"(?m)^{name} .*", f"{name} {value}", text)
        copy.write_text(text.replace("/var/spool/gridengine", str(folder)))
    for name, rule in (("spread", "1"), ("single", "$pe_slots")):
        (folder / name).write_text(_PARALLEL_ENVIRONMENT.format(name=name, rule=rule))
    return {"SGE_ROOT": str(folder), "SGE_CELL": "default", **_SGE_PORTS}


def _wait_for_nodes(grid: Grid, folder: Path) -> None:
    ready = {"slurm": ("sinfo", "-hN", "-t", "idle"), "sge": ("qselect", "-l", "arch=*")}
    deadline = time.monotonic() + 90
    while len(grid.attempt(*ready[grid.scheduler], cwd=folder).stdout.splitlines()) < 2:
        assert time.monotonic() < deadline, f"The nodes did not come up. See {folder}."
        time.sleep(0.3)
