"""Makes the runtime visible to the platform's Python. The line that `link` writes calls this."""

import importlib.util
import os
import sys
from pathlib import Path


def activate(python: str, packages: str, version: tuple[int, int]) -> None:
    """The arguments describe the runtime's own Python."""
    if b"py3embed" not in Path("/proc/self/maps").read_bytes():
        return  # some other program that embeds this Python
    os.environ.setdefault("HPCC_DL_PYTHON", python)
    spec = importlib.util.spec_from_file_location(
        "hpcc_dl", Path(__file__).parents[1] / "__init__.py"
    )
    if spec and spec.loader:
        sys.modules["hpcc_dl"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    if sys.version_info[:2] == version:
        # For a user's own EMBED that imports Keras. It is last, so the site's packages still win.
        sys.path.append(packages)
        os.environ.setdefault("KERAS_BACKEND", "torch")
        os.environ.setdefault("KERAS_TORCH_DEVICE", "cpu")
