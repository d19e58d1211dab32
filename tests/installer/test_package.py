"""The Python package, installed by pip alone and run away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from hpcc_dl.models.model import from_bytes
from processes import LENT_PACKAGES

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


def run(*argv, cwd):
    finished = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def built_wheel(clone):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", clone.parent, cwd=clone)
    return next(clone.parent.glob("*.whl"))


def git_url(clone):
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=Test", "-c", "user.email=", "commit", "-m", "All", cwd=clone)
    return f"git+{clone.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package_and_the_bundle(clone):
    places = {"python/hpcc_dl": "hpcc_dl", "ECL": "hpcc_dl/bundle/ECL"}
    expected = {f"hpcc_dl/bundle/{file.name}" for file in clone.glob("*.ecl")}
    for source, place in places.items():
        files = filter(Path.is_file, (clone / source).rglob("*"))
        expected |= {f"{place}/{file.relative_to(clone / source)}" for file in files}

    names = set(zipfile.ZipFile(built_wheel(clone)).namelist())

    assert names >= expected
    assert expected >= {"hpcc_dl/report/templates/page.html", "hpcc_dl/bundle/__selftest.ecl"}


@pytest.mark.parametrize("source", [built_wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_the_package_trains_from_another_folder(source, clone, tmp_path):
    """The new environment borrows this one's dependencies, and not its hpcc_dl."""
    environment, work = tmp_path / "environment", tmp_path / "work"
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    lender = environment / "lib" / PYTHON / "site-packages/dependencies.pth"
    lender.write_text(LENT_PACKAGES)
    pip = [environment / "bin/python", "-m", "pip", "install", "--no-index", "--no-deps"]
    run(*pip, "--no-build-isolation", "--ignore-installed", source(clone), cwd=tmp_path)
    clone.rename(tmp_path / "gone")
    work.mkdir()
    command = environment / "bin/hpcc-dl"

    run(command, "datasets", "get", "mnist", "--to", ".", cwd=work)
    layout = ["--layout", "INTEGER1 label; DATA784 image", "--target", "label", "--mlp", "32"]
    run(command, "train", "mnist_test", *layout, "--epochs", "2", "--out", "a.model", cwd=work)

    assert from_bytes((work / "a.model").read_bytes()).provenance.history[-1]["accuracy"] > 0.7
