"""Makes the runtime visible to the platform's Python. The line that `link` writes calls this."""

import importlib.util
import os
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Optional, Sequence, Tuple


def activate(python: bytes, packages: bytes, version: Tuple[int, int]) -> None:
    """The arguments describe the runtime's own Python."""
    if b"py3embed" not in Path("/proc/self/maps").read_bytes():
        return  # some other program that embeds this Python
    os.environb[b"HPCC_DL_PYTHON"] = python
    package = Path(__file__).parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("hpcc_dl", package)
    if spec and spec.loader:
        sys.modules["hpcc_dl"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    if sys.version_info[:2] == version:
        sys.meta_path.append(LastResort(os.fsdecode(packages)))


class LastResort:
    """Lends the runtime's packages to a user's own EMBED, once it imports one that the site lacks.

    Putting them on the path now would put them ahead of some of the site's own.
    """

    def __init__(self, packages: str) -> None:
        self._packages = packages

    def find_spec(
        self, name: str, path: Optional[Sequence[str]], _: object = None
    ) -> Optional[ModuleSpec]:
        spec = None if path else PathFinder.find_spec(name, [self._packages])
        if spec and self._packages not in sys.path:
            if PathFinder.find_spec("keras") is None:
                os.environ.setdefault("KERAS_BACKEND", "torch")
                os.environ.setdefault("KERAS_TORCH_DEVICE", "cpu")
                sys.meta_path.insert(0, KerasWithoutTensorFlow())
            sys.path.append(self._packages)
        return spec


class KerasWithoutTensorFlow:
    """Keras loads TensorFlow wherever it finds it, and its libraries clash with HPCC 10's."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "tensorflow" and os.environ.get("KERAS_BACKEND") != name:
            stack = traceback.walk_stack(sys._getframe(1))
            packages = (frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in stack)
            if next((name for name in packages if name != "importlib"), "") == "keras":
                raise ModuleNotFoundError("Keras is not to load TensorFlow here.", name=name)
