"""Builds a release's virtual environment, and proves that it can train."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hpcc_dl import gpus
from hpcc_dl.disk import megabytes
from hpcc_dl.errors import DeepLearningError
from hpcc_dl.installer import checkout
from hpcc_dl.installer.prefix import Receipt

_PYPIS_BUILD = "cu130"
_TORCH_INDEX = "https://download.pytorch.org/whl"
# With room for the downloads, while they are unpacked.
_GIGABYTES = {
    "cpu": 2,
    "cuda": 10,
    "chronos": 0.4,
    "onnx": 0.3,
    "pretrained": 0.3,
    "tensorflow": 1.7,
    "own": 0.1,
}
_LINES_SHOWN = 12

User = pwd.struct_passwd | None


class Unproven(DeepLearningError):
    """The release was built, and cannot train."""


class _Unavailable(DeepLearningError):
    """pip cannot get a package."""


def build(release: Path, wanted: Receipt, wheels: Path | None, seed: Path | None) -> None:
    """`seed` is an earlier release with the same packages, whose files are then shared."""
    parts = ["own"] if seed else ["cpu" if wanted.build == "cpu" else "cuda", *wanted.extras]
    needed = int(sum(_GIGABYTES[part] for part in parts) * 2**30)
    if (free := shutil.disk_usage(release).free) < needed:
        raise DeepLearningError(
            f"{release.parents[1]}: expected {megabytes(needed)} of free disk, found "
            f"{megabytes(free)}. Make room, or choose another --prefix."
        )
    made = run([wanted.python, "-m", "venv", *(["--without-pip"] if seed else []), release])
    if made.returncode:
        raise DeepLearningError(
            f"{wanted.python} cannot make a virtual environment. On Debian and Ubuntu, install "
            f"python3-venv.\n{_output_tail(made)}"
        )
    if seed:
        _share(seed, release)
    else:
        print(f"Installing the packages, with PyTorch's {wanted.build} build.", flush=True)
        _install_packages(release, wanted, wheels)
    _pip(release, wheels, "--no-deps", "--force-reinstall", checkout.ROOT)


def prove(release: Path, user: User) -> None:
    """Trains a tiny model, as the platform's user."""
    train = [str(release / "bin/python"), "-I", "-m", "hpcc_dl.cli", "train"]
    with tempfile.TemporaryDirectory() as name:
        rows = "".join(f"{number / 7},{'ab'[number % 2]}\n" for number in range(40))
        (Path(name) / "rows.csv").write_text(f"x,y\n{rows}")
        if user:
            os.chown(name, user.pw_uid, user.pw_gid)
        flags = ["--target", "y", "--mlp", "4", "--epochs", "1", "--out", f"{name}/trial.model"]
        trial = run([*train, f"{name}/rows.csv", *flags], user, HOME=name, TMPDIR=name)
    if trial.returncode:
        raise Unproven(f"The runtime cannot train a model:\n{_output_tail(trial)}")


def run(
    command: Sequence[str | Path], user: User = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    try:
        return subprocess.run(
            command,
            env=inherited | variables,
            cwd="/",
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 127, f"{command[0]}: {error.strerror}")


def _install_packages(release: Path, wanted: Receipt, wheels: Path | None) -> None:
    version, files = checkout.torch_version(), checkout.requirements(wanted.extras)
    pins = ["--only-binary=:all:", *(f"--requirement={file}" for file in files)]
    if wanted.build == _PYPIS_BUILD:  # whose version has no suffix there
        others = (f"!={version}+{name}" for name in ("cpu", *gpus.BUILDS) if name != _PYPIS_BUILD)
        _pip(release, wheels, f"torch=={version},{','.join(others)}", *pins)
        return
    torch = f"torch=={version}+{wanted.build}"
    try:  # the site's own index comes first, since a cluster often reaches no other
        _pip(release, wheels, "--no-deps", torch)
    except _Unavailable:
        if wheels:
            raise
        _pip(release, wheels, "--no-deps", torch, f"--index-url={_TORCH_INDEX}/{wanted.build}")
    _pip(release, wheels, torch, *pins)


def _share(seed: Path, release: Path) -> None:
    """pip replaces a file and never writes into one, so hard links leave the seed as it is."""
    shutil.copytree(seed / "lib", release / "lib", copy_function=os.link, dirs_exist_ok=True)
    for program in (seed / "bin").iterdir():
        if program.is_file() and not os.path.lexists(copy := release / "bin" / program.name):
            content = program.read_bytes()
            is_script = content.startswith(b"#!")
            copy.write_bytes(content.replace(bytes(seed), bytes(release)) if is_script else content)
            shutil.copymode(program, copy)


def _pip(release: Path, wheels: Path | None, *arguments: str | Path) -> None:
    command: list[str | Path] = [release / "bin/python", "-I", "-m", "pip", "install", *arguments]
    command += ["--no-cache-dir", "--disable-pip-version-check", "--no-input"]
    command += ["--no-index", f"--find-links={wheels.as_uri()}"] if wheels else []
    with tempfile.TemporaryDirectory(dir=release) as folder:  # /tmp is often too small for CUDA
        finished = run(command, TMPDIR=folder)
    if not finished.returncode:
        return
    said = finished.stdout
    if "No space left" in said:
        raise DeepLearningError(f"The disk of {release.parents[1]} has filled up. Make room.")
    if re.search(r"NewConnectionError|ConnectTimeout|ProxyError|ReadTimeout|NameResolution", said):
        raise _Unavailable(
            "pip cannot reach its index. Name a proxy or a mirror in /etc/pip.conf, or use a "
            f"folder with --wheels.\n{_output_tail(finished, 3)}"
        )
    if missing := re.search(r"No matching distribution found for (\S+)", said):
        python = run([release / "bin/python", "--version"]).stdout.strip()
        remedy = "Add it there" if wheels else "Check pip's index"
        raise _Unavailable(
            f"{wheels or 'The index'} has no wheel of {missing[1]} for {python}. "
            f"{remedy}, or name another Python in PYTHON."
        )
    raise DeepLearningError(f"pip failed:\n{_output_tail(finished)}")


def _output_tail(finished: subprocess.CompletedProcess[str], lines: int = _LINES_SHOWN) -> str:
    return "\n".join(f"    {line}" for line in finished.stdout.strip().splitlines()[-lines:])
