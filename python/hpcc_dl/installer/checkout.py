"""The files that an installation is made from."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[3]
_SOURCES = (
    *("*.ecl", "ECL/**/*", "LICENSE", "README.md", "datasets/**/*", "pyproject.toml"),
    *("python/**/*", "requirements*.txt", "scripts/install", "scripts/lib/*"),
)


def files() -> list[Path]:
    found = (path for pattern in _SOURCES for path in ROOT.glob(pattern))
    return sorted(path for path in found if path.is_file() and path.suffix != ".pyc")


def requirements(extras: Iterable[str]) -> list[Path]:
    """With those that they include, whose pins an upgrade must follow too."""
    found = [ROOT / "requirements.txt", *(ROOT / f"requirements-{name}.txt" for name in extras)]
    for file in found:
        included = (ROOT / name for name in re.findall(r"^-r (\S+)", file.read_text(), re.M))
        found += [each for each in included if each not in found]
    return found


def torch_version() -> str:
    return re.findall(r"^torch==(\S+)", requirements([])[0].read_text(), re.MULTILINE)[0]


def digest(paths: Iterable[Path]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        whole.update(bytes(path.relative_to(ROOT)) + hashlib.sha256(path.read_bytes()).digest())
    return whole.hexdigest()
