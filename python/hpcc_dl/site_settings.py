"""Reads the node's file of environment variables, since Thor's own environment is hard to set."""

import os
import re
from pathlib import Path
from typing import Dict, Tuple

from hpcc_dl.errors import OptionError, unknown

FILE = Path("/etc/hpcc-dl/settings")
_FOLDER = ("an absolute path", r"/.*")
_OURS = {
    "HPCC_DL_CHECKPOINTS": _FOLDER,
    "HPCC_DL_IDLE_SECONDS": ("a number of seconds", r"[0-9]+(\.[0-9]+)?"),
    "HPCC_DL_SPOOL": _FOLDER,
}
_LINE = re.compile(
    r"""(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"([^"]*)"|'([^']*)'|((?!["']).*?))(?:\s+#.*)?"""
)


def apply() -> None:
    """What the environment already sets stays as it is."""
    for name, value in read().items():
        os.environ.setdefault(name, value)


def read() -> Dict[str, str]:
    try:
        text = FILE.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        bad = error.object.count(b"\n", 0, error.start) + 1
        raise OptionError(
            f"{FILE}, line {bad}: expected UTF-8 text, received other bytes. Save it as UTF-8."
        ) from None
    except OSError as error:
        raise OptionError(f"{FILE}: expected UTF-8 text that all can read: {error}.") from None
    return dict(
        _setting(line, f"{FILE}, line {number}")
        for number, line in enumerate(map(str.strip, text.splitlines()), 1)
        if line and not line.startswith("#")
    )


def stamp() -> int:
    """Changes when the file does."""
    try:
        return FILE.stat().st_ctime_ns
    except OSError:
        return 0


def _setting(line: str, place: str) -> Tuple[str, str]:
    found = _LINE.fullmatch(line)
    if "\0" in line or not found:
        raise OptionError(f"{place}: expected NAME=value, received {line!r}.")
    name, value = found[1], found[2] or found[3] or found[4] or ""
    if name.upper().startswith("HPCC_DL_"):
        if name not in _OURS:
            raise OptionError(f"{place}: {unknown('Setting', name, _OURS)}")
        expected, pattern = _OURS[name]
        if not re.fullmatch(pattern, value):
            raise OptionError(f'{place}: {name}: expected {expected}, received "{value}".')
    return name, value
