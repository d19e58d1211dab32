"""Writes the one line by which the platform's Python finds this runtime.

Run it with the runtime's Python: `python -m hpcc_dl.embed.link FILE`. The file is a .pth in the
platform's site-packages or, for a trial that installs nothing, a sitecustomize.py on PYTHONPATH.
"""

import os
import sys
import sysconfig
from pathlib import Path

from hpcc_dl.disk import write_whole


def link(file: Path) -> None:
    # Paths go as bytes, because a daemon's Python may take them for ASCII.
    startup = bytes(Path(__file__).resolve().with_name("startup.py"))
    python, packages = map(os.fsencode, (sys.executable, sysconfig.get_path("purelib")))
    runtime = (python, packages, tuple(sys.version_info[:2]))
    # Every program that uses that Python runs this line, so it must cost plain `python3` nothing.
    line = (
        "import os, sys; "
        "os.path.basename(os.path.realpath('/proc/self/exe')).startswith('python') "
        f"or not os.path.exists({startup!a}) "
        "or not vars(sys).setdefault('argv', ['']) "  # runpy needs it, and Python 3.6 has none yet
        f"or __import__('runpy').run_path(os.fsdecode({startup!a}))['activate']{runtime!a}\n"
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    # The file's age tells whether a running Thor has read it.
    if not file.exists() or file.read_bytes() != line.encode():
        write_whole(file, line.encode())


if __name__ == "__main__":
    link(Path(sys.argv[1]))
