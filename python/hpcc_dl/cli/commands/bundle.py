"""The `hpcc-dl bundle` command."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import hpcc_dl
from hpcc_dl.cli import flags
from hpcc_dl.errors import DeepLearningError


def register(commands: flags.Commands) -> None:
    bundle = commands.add_parser("bundle", help="install the ECL that matches this runtime")
    actions = bundle.add_subparsers(required=True, metavar="ACTION")
    install = actions.add_parser("install", help="for this user, in place of any other version")
    install.set_defaults(run=_install)


def _install(_: argparse.Namespace) -> None:
    if not (ecl := shutil.which("ecl") or shutil.which("/opt/HPCCSystems/bin/ecl")):
        raise DeepLearningError(
            "The ecl command is not on PATH. Install HPCC Systems, or its client tools."
        )
    with tempfile.TemporaryDirectory() as folder:
        command = [ecl, "bundle", "install", str(_gathered(Path(folder))), "--update"]
        finished = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        # --force would also overrule the check of the platform's version.
        if "newer or same version" in finished.stdout and " requires " not in finished.stdout:
            command.append("--force")
            finished = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if "Installation complete" not in finished.stdout:
        said = (finished.stdout + finished.stderr).strip()
        raise DeepLearningError(f"ecl bundle install failed:\n{said}")
    print(f"Installed the bundle DeepLearning {hpcc_dl.__version__} for this user.")


def _gathered(parent: Path) -> Path:
    """The bundle's files alone, in a folder of the name that the platform insists on."""
    package = Path(hpcc_dl.__file__).parent
    source = package / "bundle" if (package / "bundle").is_dir() else package.parents[1]
    shutil.copytree(source / "ECL", parent / "DeepLearning/ECL")
    for name in ("bundle.ecl", "__selftest.ecl"):
        shutil.copy(source / name, parent / "DeepLearning")
    return parent / "DeepLearning"
