"""The platform's own Python, which may be old or broken, and the one that the runtime is given."""

import hashlib
import json
import os
import platform as system
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from hpcc_dl import __version__
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import hpcc, node
from hpcc_dl.installer.prefix import Prefix


@pytest.fixture
def embed(platform, tmp_path, monkeypatch):
    """Makes the plugin one for this version of Python, and gives the path where that is sought."""
    (folder := tmp_path / "pythons").mkdir()
    monkeypatch.setattr(hpcc, "_PYTHONS", str(folder))

    def embed(version):
        hpcc.find().plugin().write_text(f"libpython{version}m.so.1.0")
        return folder / f"python{version}"

    return embed


def assert_both_refuse(complaint, folder):
    ((problem, remedy),) = hpcc.problems(hpcc.find())
    assert complaint in problem
    with pytest.raises(DeepLearningError) as refusal:
        node.install(node.Request(folder / "runtime", None, "cpu", [], None, False))
    assert str(refusal.value) == f"{problem}\n{remedy}"
    assert not (folder / "runtime").exists()


@pytest.mark.parametrize("version", ["3.6", "3.8"])
def test_an_old_python_is_accepted_and_gets_the_link(version, embed, old_pythons):
    embed(version).symlink_to(old_pythons / version / "bin/python")

    assert [remedy for _, remedy in hpcc.problems(hpcc.find())] == ["Run scripts/install."]
    assert hpcc.find().site().samefile(old_pythons / version / f"lib/python{version}/site-packages")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo 3 5", "expected Python 3.6 or later, found 3.5"),
        ("exit 9", "python3.5, fails: status 9"),
        (
            f'exec {sys.executable} -I -c "import sys; sys.modules[\'_socket\'] = None; $4" "$5"',
            "fails: ModuleNotFoundError: import of _socket",
        ),
    ],
)
def test_a_python_that_cannot_run_the_embed_is_refused(script, complaint, embed, tmp_path):
    (python := embed("3.5")).write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)

    assert_both_refuse(complaint, tmp_path)


def test_a_missing_python_is_named(embed, tmp_path):
    embed("3.6")

    assert_both_refuse("needs python3.6, which is not installed", tmp_path)


def test_a_missing_library_of_python_is_named(platform, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    library = ["cc", "-shared", "-Wl,--no-as-needed", "-xc", "/dev/null", "-o"]
    subprocess.run([*library, tmp_path / "libpython3.2.so"], check=True)
    subprocess.run([*library, hpcc.find().plugin(), f"-L{tmp_path}", "-lpython3.2"], check=True)

    assert_both_refuse("needs libpython3.2.so, which is not installed", tmp_path)


@pytest.fixture(params=["3.6", "3.8", "3.10"])
def old_node(request, old_pythons, tmp_path):
    """The variables of a node with only an old Python, from before `platform` hides pip's."""
    (programs := tmp_path / "programs").mkdir()
    for program in Path("/usr/bin").iterdir():
        if "python" not in program.name:
            (programs / program.name).symlink_to(program)
    (programs / "python3").symlink_to(old_pythons / request.param / "bin/python")
    path = f"{tmp_path}/root/opt/HPCCSystems/bin:{programs}"
    return os.environ | {"PATH": path, "PYTHON": "", "LC_ALL": "C", "HOME": str(tmp_path)}


@pytest.fixture(scope="module")
def downloads(old_pythons, tmp_path_factory):
    """A list for uv, whose one Python is a file here. Those of its own list are on the internet."""
    folder, home = tmp_path_factory.mktemp("downloads"), old_pythons / "3.11"
    with tarfile.open(archive := folder / "python.tar.gz", "w:gz", compresslevel=0) as tar:
        for name in ("bin", "lib"):
            tar.add(home / name, f"python/{name}")
    entry = {"name": "cpython", "major": 3, "minor": 11, "patch": 0, "os": "linux", "libc": "gnu"}
    entry |= {"arch": {"family": system.machine()}, "url": archive.as_uri()}
    entry["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    (folder / "list.json").write_text(json.dumps({"only": entry}))
    return folder / "list.json"


def install(clone, variables, *flags):
    command = [clone / "scripts/install", "--prefix", clone.parent / "the runtime", *flags]
    finished = subprocess.run(command, env=variables, capture_output=True, text=True, umask=0o077)
    return finished.returncode, finished.stdout + finished.stderr


@pytest.mark.long
def test_a_node_with_an_old_python_gets_a_new_one(
    old_node, platform, clone, wheels, downloads, tmp_path
):
    prefix, flags = Prefix(tmp_path / "the runtime"), ["--site", tmp_path / "site", "--torch=cpu"]
    variables = old_node | {"UV_PYTHON_DOWNLOADS_JSON_URL": str(downloads)}
    source = clone / "python/hpcc_dl/installer/hpcc.py"  # so that the platform's is the old one too
    source.write_text(source.read_text().replace(hpcc._PYTHONS, str(tmp_path / "programs")))

    status, said = install(clone, variables, "--site=")  # a bad flag ends it after the download
    assert (status, "so one is downloaded" in said) == (2, True), said
    offline = variables | {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": ""}
    status, said = install(clone, offline, *flags, "--wheels", wheels)

    assert (status, "downloaded" in said) == (0, False), said
    assert prefix.receipt().python.startswith(f"{prefix.python}/cpython-3.11.")
    assert subprocess.check_output([prefix.folder / "bin/hpcc-dl", "--version"]).split() == [
        __version__.encode()
    ]
    assert all(path.stat().st_mode & 0o005 == 0o005 for path in prefix.python.glob("cp*/bin"))
    assert install(clone, variables, "--uninstall")[0] == 0
    assert not prefix.folder.exists()


@pytest.mark.long
@pytest.mark.parametrize("old_node", ["3.6"], indirect=True)
def test_a_download_that_fails_names_the_ways_out(old_node, clone, tmp_path):
    mirror = {"UV_PYTHON_INSTALL_MIRROR": (tmp_path / "empty").as_uri()}

    status, said = install(clone, old_node | mirror)

    assert status == 1
    assert "uv cannot download Python" in said
    assert "name it in PYTHON" in said


@pytest.mark.parametrize("old_node", ["3.6"], indirect=True)
@pytest.mark.parametrize("flag", ["--wheels=wheels", "--uninstall"])
def test_nothing_is_downloaded_without_a_network_or_to_uninstall(flag, old_node, clone, tmp_path):
    status, said = install(clone, old_node, flag)

    assert (status, "3.11 or later, found Python 3.6" in said) == (1, True)
    assert not (tmp_path / "the runtime").exists()
