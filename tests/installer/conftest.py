import importlib.metadata
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from hpcc_dl.installer import checkout
from processes import LENT_PACKAGES

CONF = "[DEFAULT]\nuser=\n# additionalPlugins=python3\nadditionalPlugins={}\nmpStart=7101\n"


@pytest.fixture
def platform(tmp_path, monkeypatch):
    """The files of a platform that the installer reads, under a root of their own."""
    home, etc = tmp_path / "root/opt/HPCCSystems", tmp_path / "root/etc/HPCCSystems"
    for file in (home / "bin/eclcc", home / "bin/roxie", home / "versioned/python3/libpy3embed.so"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o755)
    etc.mkdir(parents=True)
    (etc / "environment.conf").write_text(CONF.format("python3"))
    monkeypatch.setenv("PATH", f"{home / 'bin'}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    return etc


@pytest.fixture
def clone(tmp_path):
    """A checkout that pins nothing but torch."""
    for file in checkout.files():
        copy = tmp_path / "a clone" / file.relative_to(checkout.ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    (tmp_path / "a clone/requirements.txt").write_text("torch==2.13.0\n")
    (tmp_path / "a clone/requirements-onnx.txt").write_text("extra==1\n")
    return tmp_path / "a clone"


@pytest.fixture
def wheels(tmp_path):
    """Each only lends this environment's packages, so that none takes time to install."""
    (folder := tmp_path / "wheels").mkdir()
    for name, version in (
        ("torch", "2.13.0+cpu"),
        ("hatchling", importlib.metadata.version("hatchling")),
        ("extra", "1"),
    ):
        write_wheel(folder, name, version)
    return folder


def write_wheel(folder: Path, name, version):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.pth", LENT_PACKAGES)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
