"""The Python package, installed by pip alone and run away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from ecl.harness.workunits import CHECKOUT, PLAIN_PATH
from hpcc_dl.models.model import from_bytes
from processes import LENT_PACKAGES

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


def run(*argv, cwd, env=None):
    finished = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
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


def test_no_later_pytorch_is_allowed_than_the_one_whose_private_functions_are_tested():
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (one.specifier for one in map(Requirement, declared) if one.name == "torch")
    major, minor = map(int, torch.__version__.split(".")[:2])

    assert torch.__version__ in allowed
    assert f"{major}.{minor + 1}" not in allowed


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


@pytest.fixture(scope="module")
def bare_environment(tmp_path_factory):
    run(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("environment"), cwd="/")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.long
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_package_with_only_what_it_requires_runs_the_main_job_from_ecl(
    source, bare_environment, clone, tmp_path
):
    if not (eclcc := shutil.which("eclcc")):
        pytest.skip("the HPCC Systems platform is not installed: eclcc is not on PATH")
    python, command = bare_environment / "bin/python", bare_environment / "bin/hpcc-dl"
    run(python, "-m", "pip", "uninstall", "--yes", "hpcc-deep-learning", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--no-compile", source(clone), cwd=tmp_path)
    clone.rename(tmp_path / "gone")
    run(python, "-m", "hpcc_dl.embed.link", "site/sitecustomize.py", cwd=tmp_path)
    variables = {name: str(tmp_path) for name in ("HOME", "TMPDIR")}
    variables |= {"PYTHONPATH": str(tmp_path / "site"), "HPCC_DL_IDLE_SECONDS": "3"}
    variables |= {"PATH": os.pathsep.join([str(Path(eclcc).parent), PLAIN_PATH])}
    stored = {"trainFile": "'./mnist_train'", "testFile": "'./mnist_test'", "epochs": 1}
    (tmp_path / "job.ecl").write_text(
        "".join(f"#STORED('{name}', {value});" for name, value in stored.items())
        + (CHECKOUT / "examples/mnist_mlp.ecl").read_text()
    )

    run(command, "bundle", "install", cwd=tmp_path, env=variables)
    run(command, "datasets", "get", "mnist", "--to", ".", cwd=tmp_path, env=variables)
    run(eclcc, "job.ecl", "-o", "job", cwd=tmp_path, env=variables)
    printed = run(tmp_path / "job", cwd=tmp_path, env=variables)

    assert float(re.search(r"Test Accuracy: ([\d.]+)", printed)[1]) > 0.93
