"""scripts/install, against a platform's files and a folder of stand-in wheels."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hpcc_dl import __version__
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import checkout, hpcc, node
from hpcc_dl.installer.prefix import Prefix

CHECKOUT = Path(__file__).parents[2]
RECEIPT = CHECKOUT / "tests/fixtures/receipt-1.json"


@pytest.fixture
def install(tmp_path, clone, platform):
    def install(*flags, status=0, **variables):
        places = ["--prefix", tmp_path / "the runtime", "--site", tmp_path / "site"]
        finished = subprocess.run(
            [clone / "scripts/install", *places, *flags],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert finished.returncode == status, finished.stdout
        return finished.stdout

    return install


@pytest.fixture
def earlier(tmp_path):
    """An installation's files, which must be just as they were when the test ends."""
    prefix = tmp_path / "the runtime"
    (prefix / "hpcc-dl-releases/old/bin").mkdir(parents=True)
    (prefix / "bin").symlink_to("hpcc-dl-releases/old/bin")
    shutil.copy(RECEIPT, prefix / "hpcc-dl-releases/old/receipt.json")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/hpcc_dl.pth").write_text("earlier")
    before = sorted(prefix.rglob("*"))
    yield Prefix(prefix)
    assert sorted(prefix.rglob("*")) == before
    assert (prefix / "bin").resolve() == prefix / "hpcc-dl-releases/old/bin"
    assert (tmp_path / "site/hpcc_dl.pth").read_text() == "earlier"


def version(command):
    return subprocess.check_output([command, "--version"], text=True).strip()


def set_version(clone, number):
    (clone / "python/hpcc_dl/__init__.py").write_text(f'__version__ = "{number}"\n')


def test_it_installs_offline_enables_python_and_uninstalls(install, wheels, platform, tmp_path):
    conf, prefix = platform / "environment.conf", tmp_path / "the runtime"
    conf.write_text(disabled := conf.read_text().replace("\nadditionalPlugins=python3", ""))
    conf.chmod(0o640)
    prefix.mkdir()
    (prefix / "notes").write_text("the site's own")

    said = install("--wheels", wheels, "--torch", "cpu", "--with", "onnx", "--enable-python")

    assert version(prefix / "bin/hpcc-dl") == __version__
    assert list(prefix.glob("*/*/lib/*/site-packages/extra.pth"))
    assert str(Prefix(prefix).current) in (tmp_path / "site/hpcc_dl.pth").read_text()
    assert conf.read_text() == disabled + "additionalPlugins=python3\n"
    assert conf.stat().st_mode & 0o777 == 0o640
    assert [file.read_text() for file in platform.glob("environment.conf.*")] == [disabled]
    assert "Restart the platform" in said

    install("--uninstall")

    assert [*prefix.iterdir(), *(tmp_path / "site").iterdir()] == [prefix / "notes"]
    assert "Nothing is installed" in install("--uninstall")


@pytest.mark.long
def test_an_upgrade_replaces_only_what_it_has_proven(install, wheels, clone, tmp_path):
    prefix, link = Prefix(tmp_path / "the runtime"), tmp_path / "site/hpcc_dl.pth"
    install("--wheels", wheels, "--torch", "cpu", "--with", "onnx")
    first, linked = prefix.current, link.stat().st_mtime_ns

    assert "already installed" in install("--wheels", wheels)

    set_version(clone, "9.0.0")
    loop = clone / "python/hpcc_dl/training/loop.py"
    loop.write_text((sound := loop.read_text()) + "raise ImportError('a flaw')\n")
    assert re.search("cannot train.*a flaw", install("--wheels", wheels, status=1), re.S)
    assert list(first.parent.iterdir()) == [first]
    assert (version(prefix.folder / "bin/hpcc-dl"), link.stat().st_mtime_ns) == (
        __version__,
        linked,
    )

    loop.write_text(sound)
    assert "Installing the packages" not in install("--wheels", wheels)
    assert (version(prefix.folder / "bin/hpcc-dl"), version(first / "bin/hpcc-dl")) == (
        "9.0.0",
        __version__,
    )
    assert (prefix.receipt().torch, prefix.receipt().extras) == ("cpu", ["onnx"])

    for lender in prefix.current.glob("lib/*/site-packages/*.pth"):
        lender.unlink()
    assert "may be damaged" in install("--wheels", wheels)


@pytest.mark.long
def test_pytorchs_own_index_serves_a_build_that_the_sites_lacks(install, wheels, clone, tmp_path):
    (torch,), index = wheels.glob("torch*"), tmp_path / "whl/cpu/torch"
    index.mkdir(parents=True)
    torch.rename(index / torch.name)
    (index / "index.html").write_text(f'<a href="{torch.name}">torch</a>')
    source = clone / "python/hpcc_dl/installer/release.py"
    text, count = re.subn(r"https://\S+/whl", (tmp_path / "whl").as_uri(), source.read_text())
    source.write_text(text)
    assert count == 1

    install("--torch", "cpu", PIP_INDEX_URL=tmp_path.as_uri(), PIP_FIND_LINKS=str(wheels))

    assert list(tmp_path.glob("the runtime/*/*/lib/*/site-packages/torch-2.13.0+cpu.dist-info"))


@pytest.mark.long
def test_no_network_is_named(install, earlier):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        index = "http://{}:{}/simple".format(*deaf.getsockname())
        said = install(
            "--torch=cu130", status=1, PIP_INDEX_URL=index, PIP_RETRIES="1", no_proxy="127.0.0.1"
        )

    assert re.search("cannot reach its index.*--wheels", said)


@pytest.mark.long
def test_a_cpu_wheel_does_not_pass_for_a_cuda_build(install, earlier, wheels):
    said = install("--torch=cu130", "--wheels", wheels, status=1)

    assert re.search(r"wheels has no wheel of torch\S+ for Python 3", said)


def test_too_little_disk_is_found_before_anything_is_fetched(
    platform, earlier, wheels, monkeypatch, tmp_path
):
    usage = shutil.disk_usage(tmp_path)._replace(free=2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    with pytest.raises(DeepLearningError, match=r"expected [\d,]+ MB of free disk, found 1,024 MB"):
        node.install(node.Request(earlier.folder, tmp_path / "site", "cu130", [], wheels, False))


def test_an_old_python_is_named(install, earlier, tmp_path):
    (old := tmp_path / "python").write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.8.1')
    old.chmod(0o755)

    assert "3.11 or later, found Python 3.8.1" in install(status=1, PYTHON=str(old))


def test_a_missing_platform_is_named(tmp_path, wheels, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(hpcc, "_USUAL_HOME", tmp_path / "nowhere")

    with pytest.raises(DeepLearningError, match="Found no HPCC Systems platform"):
        node.install(node.Request(tmp_path / "runtime", None, None, [], wheels, False))

    assert not (tmp_path / "runtime").exists()


@pytest.mark.parametrize(
    ("plugins", "flags", "complaint"),
    [("", [], "Pass --enable-python"), ("python2", ["--enable-python"], "enables Python 2")],
)
def test_the_platforms_settings_are_left_alone(
    install, earlier, platform, wheels, plugins, flags, complaint
):
    (platform / "environment.conf").write_text(text := f"additionalPlugins={plugins}\n")

    assert complaint in install("--wheels", wheels, *flags, status=1)
    assert [file.read_text() for file in platform.iterdir()] == [text]


def test_enabling_python_keeps_every_other_byte(platform):
    conf = platform / "environment.conf"
    conf.write_bytes(b"# caf\xe9\r\n#additionalPlugins=python3\r\nadditionalPlugins=java\r\nx=1")
    assert "--enable-python" in next(hpcc.problems(hpcc.find()))[1]

    hpcc.find().enable_python()

    assert hpcc.find().has_python_enabled()
    assert conf.read_bytes() == (
        b"# caf\xe9\r\n#additionalPlugins=python3\r\nadditionalPlugins=java:python3\r\nx=1"
    )


def test_a_folder_that_is_not_ours_is_neither_used_nor_removed(install, wheels, tmp_path):
    (program := tmp_path / "the runtime/bin/program").parent.mkdir(parents=True)
    program.touch()

    assert "Choose another --prefix" in install("--wheels", wheels, status=1)
    install("--uninstall")

    assert program.exists()


@pytest.mark.parametrize(("above", "is_kept"), [("", False), ("/srv", True)])
def test_uninstalling_removes_only_its_own_link(above, is_kept, tmp_path):
    prefix, link = Prefix(tmp_path / "runtime"), tmp_path / "hpcc_dl.pth"
    (release := prefix.releases / "old").mkdir(parents=True)
    receipt = json.loads(RECEIPT.read_text()) | {"link": str(link)}
    (release / "receipt.json").write_text(json.dumps(receipt))
    prefix.switch_to(release)
    link.write_text(f"run_path('{above}{release}/startup.py')")

    node.uninstall(prefix.folder)

    assert (link.exists(), prefix.folder.exists()) == (is_kept, False)


def test_two_installers_do_not_work_in_one_folder(install, earlier, wheels):
    with earlier.locked():
        assert "Another installer" in install("--wheels", wheels, status=1)


def test_an_upgrade_follows_the_pins_that_an_extra_includes():
    names = [file.name for file in checkout.requirements(["chronos"])]

    assert names == ["requirements.txt", "requirements-chronos.txt", "requirements-pretrained.txt"]


def test_a_stored_receipt_gives_its_choices(earlier):
    stored = json.loads(RECEIPT.read_text())

    assert (earlier.receipt().torch, earlier.receipt().extras) == (stored["torch"], ["onnx"])


def test_only_a_daemon_older_than_the_installation_needs_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(hpcc, "_DAEMONS", {(name := f"thor{os.getpid()}"): "Thor"})
    before = time.time() - 1
    with subprocess.Popen([shutil.copy("/bin/cat", tmp_path / name)], stdin=subprocess.PIPE):
        assert (hpcc.started_before(before), hpcc.started_before(time.time() + 1)) == ("", "Thor")


def test_every_node_is_sent_the_checkout_and_one_failure_stops_no_other(
    install, clone, platform, wheels, tmp_path
):
    addresses = [".", "127.0.0.1", "203.0.113.1", "203.0.113.2", "203.0.113.3"]
    computers = "".join(f'<Computer netAddress="{address}"/>' for address in addresses)
    xml = f"<Environment><Hardware>{computers}</Hardware></Environment>"
    (platform / "environment.xml").write_text(xml)
    (ssh := platform.parents[1] / "opt/HPCCSystems/bin/ssh").write_text(
        '#!/bin/bash\nexport NODE=${*: -2:1}\n[ "$NODE" != 203.0.113.2 ] || '
        '{ echo "Connection refused" >&2; exit 255; }\ncd /; exec sh -c "${*: -1}"'
    )
    ssh.chmod(0o755)
    # What each node runs says what it was given, and installs nothing.
    given = 'echo "${NODE:-here}" wheels/t* ECL/model/fit.* "$(IFS=\\|; echo "$*")"'
    script, branch = clone / "scripts/install", f"[[ $* = *--all-nodes* ]] || {{ {given}; exit; }}"
    script.write_text(script.read_text().replace("\nset -e", f"\n{branch}\nset -e"))

    said = install("--all-nodes", "--wheels", wheels, "--torch=cu126", "--with=onnx", status=1)

    flags = f"--prefix={tmp_path}/the runtime|--site={tmp_path}/site|--torch=cu126|--with=onnx"
    given = f"wheels/torch-2.13.0+cpu-py3-none-any.whl ECL/model/fit.ecl {flags}|--wheels=wheels"
    *lines, last = said.splitlines()
    assert sorted(lines) == sorted(
        [
            f"{socket.gethostname()}: here {given}",
            f"203.0.113.1: 203.0.113.1 {given}",
            "203.0.113.2: Connection refused",
            f"203.0.113.3: 203.0.113.3 {given}",
        ]
    )
    assert "1 of 4 nodes failed: 203.0.113.2." in last
    assert not list(tmp_path.glob("tmp*"))


@pytest.mark.long
def test_all_nodes_really_installs(install, platform, wheels, tmp_path):
    xml = '<Environment><Hardware><Computer netAddress="."/></Hardware></Environment>'
    (platform / "environment.xml").write_text(xml)

    install("--all-nodes", "--wheels", wheels, "--torch=cpu", PYTHON=sys.executable)
    assert version(tmp_path / "the runtime/bin/hpcc-dl") == __version__

    install("--all-nodes", "--uninstall")
    assert not (tmp_path / "the runtime").exists()
