"""Runs the image's provisioning, and the container's, in a root that debootstrap has just made.

Two things stand in. The root is this machine's Debian and not Ubuntu, so the driver is left out.
The platform's package is a small one that does what matters here of the real installer's work, over
a copy of the platform that is installed. No daemon starts.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

CHECKOUT = Path(__file__).parents[2]
PLATFORM = Path("/opt/HPCCSystems")
SOURCES = "/usr/local/src/DeepLearning"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

INSTALLER = """#!/bin/sh -e
useradd --create-home --shell /bin/bash hpcc
mkdir -p /etc/HPCCSystems /home/hpcc/.ssh
cp /opt/HPCCSystems/etc/HPCCSystems/rpmnew/environment.* /etc/HPCCSystems
cp /opt/HPCCSystems/etc/sshkey/.ssh/* /home/hpcc/.ssh
for name in dfuplus ecl eclcc; do ln -s /opt/HPCCSystems/bin/$name /usr/bin; done
"""

# The mounts vanish with the namespace. The root sees the folders of wheels that pip does.
ENTER = """
root=$1 script=$2; shift 2
mount -t proc proc "$root/proc"
for shared; do
    mkdir -p "$root$shared"
    mount --bind -o ro "$shared" "$root$shared"
done
exec chroot "$root" bash -e -c "$script" """


class Root:
    def __init__(self, folder):
        self.folder = folder

    def attempt(self, script, *, offline=False, **variables):
        pip = {k: v for k, v in os.environ.items() if k.startswith("PIP_") and k != "PIP_CERT"}
        shared = [path for path in pip.get("PIP_FIND_LINKS", "").split() if Path(path).exists()]
        spaces = ["--mount", "--pid", "--uts", "--fork", "--kill-child", *["--net"] * offline]
        return subprocess.run(
            ["unshare", *spaces, "bash", "-e", "-c", ENTER, "enter", self.folder, script, *shared],
            env={"PATH": PATH, "HOME": "/root", "PIP_CERT": "/etc/host.crt"} | pip | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def run(self, script, **keywords):
        finished = self.attempt(script, **keywords)
        assert finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]
        return finished.stdout


def check(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def stand_in_package(folder):
    """Depends on the libraries that the platform here is linked against."""
    binaries = [*PLATFORM.glob("lib/*.so"), *PLATFORM.glob("plugins/*.so"), PLATFORM / "bin/eclcc"]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    names = {f"*/{name}" for name in re.findall(r"(\S+) => /(?:usr/)?lib", linked)}
    owners = set(re.findall(r"^([\w.+-]+):amd64: ", check("dpkg", "--search", *names), re.M))
    (folder / "DEBIAN").mkdir(parents=True)
    (folder / "DEBIAN/control").write_text(
        "Package: platform\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"
        f"Depends: {', '.join(['g++', *sorted(owners)])}\n"
    )
    (folder / "DEBIAN/postinst").write_text(INSTALLER)
    (folder / "DEBIAN/postinst").chmod(0o755)
    check("dpkg-deb", "--build", folder)
    return hashlib.sha256(folder.with_suffix(".deb").read_bytes()).hexdigest()


def prepare(root):
    shutil.copytree(CHECKOUT, f"{root.folder}{SOURCES}", ignore=shutil.ignore_patterns(".*"))
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root.folder / "etc/host.crt")
    (root.folder / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root.folder / "usr/sbin/policy-rc.d").chmod(0o755)
    root.run(  # what Ubuntu's image comes with
        "useradd --create-home --shell /bin/bash ubuntu; apt-get update; "
        "apt-get install --yes --no-install-recommends cloud-init iproute2 systemd",
        DEBIAN_FRONTEND="noninteractive",
    )
    root.run(f"{SOURCES}/ami/provision.sh packages firewall")


def add_platform(root):
    check("cp", "--archive", PLATFORM, root.folder / "opt")
    root.run(
        f"{SOURCES}/ami/provision.sh platform services",
        PLATFORM_URL="file:///root/platform.deb",
        PLATFORM_SHA256=stand_in_package(root.folder / "root/platform"),
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    if os.geteuid() or not (debootstrap := shutil.which("debootstrap", path=PATH)):
        pytest.skip("a clean root takes debootstrap, run as root")
    if not (PLATFORM / "bin/eclcc").exists():
        pytest.skip(f"the HPCC Systems platform is not installed in {PLATFORM}")
    made = Root(tmp_path_factory.mktemp("root"))
    made.folder.chmod(0o755)  # or only root could run anything in it
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    check(debootstrap, "--variant=minbase", release, made.folder)
    prepare(made)
    add_platform(made)
    yield made
    shutil.rmtree(made.folder)


@pytest.fixture(scope="module")
def image(root):
    root.run(
        f"{SOURCES}/ami/provision.sh runtime bundle data_sets seal", TORCH="cpu", DATA_SETS="mnist"
    )
    return root


def test_a_package_with_another_checksum_is_not_installed(root):
    finished = root.attempt(
        f"{SOURCES}/ami/provision.sh platform",
        PLATFORM_URL="file:///root/platform.deb",
        PLATFORM_SHA256="0" * 64,
    )

    assert finished.returncode == 1
    assert f"expected the SHA-256 {'0' * 64}" in finished.stderr
    assert "Reading package lists" not in finished.stdout


def test_each_machine_gets_a_key_of_its_own_and_none_is_sealed_in(root):
    keys = root.folder / "home/hpcc/.ssh"
    assert not keys.exists()
    allowed = set()
    for _ in range(2):
        root.run("runuser --login hpcc --command hpcc-dl-new-key", offline=True)
        own = root.run("ssh-keygen -y -f /home/hpcc/.ssh/id_rsa")
        assert (keys / "authorized_keys").read_text() == own
        allowed.add(own)
        sealing = root.attempt(f"{SOURCES}/ami/provision.sh seal", offline=True)
        assert (sealing.returncode, "/home/hpcc/.ssh/id_rsa" in sealing.stdout) == (1, True)
        shutil.rmtree(keys)

    assert len(allowed) == 2
    root.run(f"{SOURCES}/ami/provision.sh seal", offline=True)
    assert not list(root.folder.glob("etc/ssh/ssh_host_*"))


def test_the_firewall_lets_in_ssh_alone_until_the_cluster_is_named(root):
    script = r"""
    nft -f /etc/nftables.conf; nft -f /etc/nftables.conf
    unshare --net sleep 60 & other=$!
    until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do :; done
    outside() { nsenter --net --target $other "$@"; }
    up='ip link set lo up; ip address add $0/24 dev eth0; ip link set eth0 up'
    ip link add eth0 type veth peer name eth0 netns $other
    sh -c "$up" 10.0.0.1; outside sh -c "$up" 10.0.0.2
    reach() { "$@" timeout 2 bash -c "exec 3<> /dev/tcp/10.0.0.1/$port" && echo yes || echo no; }
    for port in 22 8010; do
        python3 -m http.server --directory /mnt $port &> /dev/null &
        until [ "$(reach 2> /dev/null)" = yes ]; do sleep 0.1; done
        reach outside
    done
    nft add element inet hpcc cluster '{ 10.0.0.2 }'
    reach outside"""

    assert root.run(f"timeout 120 bash -e << 'END'\n{script}\nEND", offline=True).split() == [
        *("yes", "no", "yes")
    ]


def test_systemd_accepts_the_services_and_will_start_them(image):
    units = "hpcc-dl-key.service hpcc-dl-platform.service hpcc-dl-spray.service"

    assert "hpcc-dl" not in image.run(f"systemd-analyze verify {units} 2>&1", offline=True)
    states = image.run("systemctl is-enabled nftables hpcc-dl-platform hpcc-dl-spray")
    assert states.split() == ["enabled"] * 3
    assert (image.folder / "usr/local/share/hpcc-dl/datasets/mnist_test").stat().st_size == 7850000


@pytest.mark.parametrize("user", ["hpcc", "ubuntu"])
def test_each_user_can_run_the_bundle(image, user):
    assert summarise(image, user) == str(4 * 3 + 3 + 3 * 2 + 2)


def test_the_containers_script_installs_the_bundle_for_the_platforms_user(image):
    bundles = re.search(r"ENV (ECLCC\S+)", (CHECKOUT / "container/Dockerfile").read_text())[1]
    image.run("rm -r /opt/hpcc-dl /home/hpcc/.HPCCSystems")

    image.run(f"{bundles} {SOURCES}/container/add-runtime.sh cpu")

    assert summarise(image, "hpcc", bundles) == str(4 * 3 + 3 + 3 * 2 + 2)


def summarise(root, user, variables=""):
    """Counts a network's parameters, which takes the bundle, the plugin and the runtime."""
    (root.folder / f"home/{user}/count.ecl").write_text(
        "IMPORT model FROM DeepLearning.ECL;\n"
        "OUTPUT(SUM(model.summary(model.mlp([3], ['relu', 'softmax'], [4, 2])), parameters));"
    )
    command = f"{variables} eclcc count.ecl -o count && ./count"
    return root.run(f"runuser --login {user} --command '{command}'", offline=True).strip()
