"""The README's steps with the real packages, on a platform that runs as an unprivileged user.

Inside the cluster's namespaces /etc, /opt and /usr/local are overlays, so the host's stay as they are.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from ecl.harness import roxie
from ecl.harness.cluster import Cluster
from ecl.harness.workunits import CHECKOUT, PLAIN_PATH, Site, wait_for
from hpcc_dl import __version__

pytestmark = pytest.mark.long

USER = "nobody"
HPCC_DL = "/opt/hpcc-dl/bin/hpcc-dl"
LAST_RELEASE = "e91c174"
OFFLINE = {"PATH": PLAIN_PATH, "PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": ""}
PREPARE = f"""
for folder in /etc /opt /usr/local; do
    mkdir -p "$1/upper$folder" "$1/work$folder"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder" $folder
done
mount --bind "$2/etc" /etc/HPCCSystems
mount -t tmpfs tmpfs /tmp
sed -i 's/^user=.*/user={USER}/' /etc/HPCCSystems/environment.conf
chown -R {USER} "$2"
"""
KERAS_IN_AN_EMBED = """IMPORT Python3;
IMPORT model FROM DeepLearning.ECL;
STRING network() := EMBED(Python3)
    import keras
    return keras.Sequential([keras.Input([7]), keras.layers.Dense(3)]).to_json()
ENDEMBED;
OUTPUT(SUM(model.summary(network()), parameters), NAMED('parameters'));"""


class Unprivileged(Cluster):
    def command(self, *argv):
        drop = ["setpriv", f"--reuid={USER}", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"]
        return super().command(*drop, *argv)

    def sudo(self, *argv):
        command = super().command(*argv)
        finished = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    def _open_namespaces(self, stack):
        super()._open_namespaces(stack)
        self.sudo("bash", "-e", "-c", PREPARE, "prepare", self.folder.parent, self.folder)

    def _start(self, name, script, stack):
        for parent in (self._runtime, self.logs):
            (parent / name).mkdir(parents=True, exist_ok=True)
        self.sudo("chown", "-R", USER, self._runtime, self.logs)
        return super()._start(name, script, stack)


@pytest.fixture
def folder(can_start_cluster, monkeypatch):
    for name in ("KERAS_BACKEND", "KERAS_TORCH_DEVICE"):  # which a user's shell would not have
        monkeypatch.delenv(name)
    if os.geteuid():
        pytest.skip("acting as two users takes root")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def restart(site):
    for name, component in (("thormaster_lcr", "mythor"), ("roxie", "myroxie")):
        ready = site.cluster.folder / "lib/HPCCSystems" / component / "ready"
        started = ready.stat().st_mtime
        (daemon,) = site.processes(name)
        daemon.kill()
        wait_for(
            lambda file=ready, then=started: file.exists() and file.stat().st_mtime > then, name
        )


def download(folder):
    """Gives a copy of the checkout, a folder of its packages, and the build of PyTorch in that."""
    clone, wheels = folder / "clone", folder / "wheels"
    shutil.copytree(CHECKOUT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    build_system = tomllib.loads((clone / "pyproject.toml").read_text())["build-system"]
    packages = ["-r", clone / "requirements.txt", *build_system["requires"]]
    subprocess.run([sys.executable, "-m", "pip", "download", "-qd", wheels, *packages], check=True)
    return clone, wheels, "cpu" if list(wheels.glob("torch-*+cpu-*")) else "cu130"


def test_install_doctor_spray_train_upgrade_and_uninstall(folder):
    clone, wheels, build = download(folder)
    install = [clone / "scripts/install", "--wheels", wheels]
    first_program = re.search(r"```ecl\n(.*?)```", (clone / "README.md").read_text(), re.S)[1]

    with Unprivileged(folder / "cluster", OFFLINE) as cluster:
        site = Site(cluster)
        assert "Try sudo" in cluster.run(*install).stderr
        assert "Restart Thor and Roxie" in cluster.sudo(*install, "--torch", build)
        assert "Remedy:  Restart Thor and Roxie" in cluster.run(HPCC_DL, "doctor").stdout
        restart(site)
        assert "No problems" in site.check(HPCC_DL, "doctor")
        assert "Restart" not in cluster.sudo(*install)
        site.check(HPCC_DL, "bundle", "install")
        site.check(HPCC_DL, "datasets", "spray", "mnist", "--drop-zone", cluster.drop_zone)

        assert site.run(first_program).trainings == 1
        digits = site.run(clone / "examples/mnist_mlp.ecl", epochs=1)
        assert float(re.search(r"Test Accuracy: ([\d.]+)", digits.text)[1]) > 0.93
        assert site.run(KERAS_IN_AN_EMBED, "hthor")["parameters"] == 7 * 3 + 3
        untouched = "import os, sys; print('hpcc_dl' in sys.modules, 'KERAS_BACKEND' in os.environ)"
        assert site.check("/usr/bin/python3", "-c", untouched).strip() == "False False"
        daemons = site.processes("thorslave_lcr") + site.processes("dl-supervisor")
        assert {daemon.username() for daemon in daemons} == {USER}

        for name in ("bundle.ecl", "ECL/Internal/requests.ecl", "python/hpcc_dl/__init__.py"):
            (clone / name).write_text((clone / name).read_text().replace(__version__, "9.0.0"))
        assert "Restart Thor and Roxie" in cluster.sudo(*install)
        examine = "OUTPUT(TABLE(model.doctor(), {versions, spoolFolder}), NAMED('rows'));"
        assert f"DeepLearning {__version__}," in site.run(examine)["rows"][1]["versions"]
        cluster.sudo(
            "sh", "-c", "mkdir /etc/hpcc-dl; echo HPCC_DL_SPOOL=/tmp > /etc/hpcc-dl/settings"
        )
        restart(site)
        site.check(HPCC_DL, "bundle", "install")
        upgraded = site.run(examine)["rows"][1]
        assert "DeepLearning 9.0.0," in upgraded["versions"]
        assert upgraded["spoolfolder"] == "/tmp"

        cluster.sudo(clone / "scripts/install", "--uninstall")
        assert "runtime is not installed" in site.attempt(examine, "hthor").error
        site.check("ecl", "bundle", "uninstall", "DeepLearning")
        left = [path for path in (folder / "upper").rglob("*") if path.is_file()]
        assert left == [folder / "upper/etc/hpcc-dl/settings"]


def test_the_last_release_upgrades_in_place_and_its_saved_model_still_serves(folder):
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the checkout's history lacks the last release, {LAST_RELEASE}")
    (last := folder / "last").mkdir()
    subprocess.run(["tar", "-x", "-C", last], input=archive.stdout, check=True)
    clone, wheels, build = download(folder)
    program = (last / "examples/churn.ecl").read_text()
    saving = program + "model.save(churn, '~models::churn_1');"
    scoring = program.partition("OUTPUT(")[0]
    scoring += (
        "OUTPUT(model.score(model.load('~models::churn_1'), customers(id <= 50)), NAMED('rows'));"
    )

    def install(source, *flags):
        assert "Restart" in cluster.sudo(source / "scripts/install", "--wheels", wheels, *flags)
        restart(site)
        site.check(HPCC_DL, "bundle", "install")

    def served(customers):
        roxie.publish(site, last / "examples/serving.ecl", "churn")
        # The client runs as root, since this Python may lie in root's home.
        with closing(roxie.Client(SimpleNamespace(cluster=super(Unprivileged, cluster)))) as client:
            wait_for(lambda: not client.ask("churn", customers=customers).error, "the model")
            reply = client.ask("churn", customers=customers)
        return reply["version"], [row["value"] for row in reply["scored"]]

    with Unprivileged(folder / "cluster", OFFLINE) as cluster:
        site = Site(cluster)
        install(last, "--torch", build)
        site.run(saving)
        before = site.run(scoring)["rows"]
        assert {row["prediction"] for row in before} == {"yes", "no"}
        fields = ("plan", "joined", "monthlybill", "complaints")
        customers = [{name: row[name] for name in fields} for row in before]
        roxie.add_package(site, "~models::churn_1")
        version, values = served(customers)

        install(clone)

        assert "No problems" in site.check(HPCC_DL, "doctor")
        after = site.run(scoring)["rows"]
        assert [row["prediction"] for row in after] == [row["prediction"] for row in before]
        expected = pytest.approx([row["value"] for row in before], abs=1e-6)
        assert (values, [row["value"] for row in after]) == (expected, expected)
        assert served(customers) == (version, expected)
        assert site.run(saving).trainings == 1
