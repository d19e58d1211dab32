"""Runs a user's Python text, where the node allows that, and traces errors to its lines."""

import hashlib
import linecache
import re
import socket
import sys
import textwrap
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from hpcc_dl.errors import DeepLearningError, OptionError, check_format, unknown

FORMAT = 1
# A file, since a variable would hold only if every process that can start the supervisor had it.
SWITCH = Path("/etc/hpcc-dl/no-custom-source")

_MOST_CHARACTERS = 600
_OUT_OF_MEMORY = re.compile("^(OutOf)?MemoryError|^ResourceExhausted|can't allocate memory")
_OTHER_BACKEND = {
    "tensorflow": "Source that uses TensorFlow needs backend := 'tensorflow'.",
    "torch": "Source that uses PyTorch cannot run with backend := 'tensorflow'.",
}


def check(described: Mapping[str, Any]) -> dict[str, Any]:
    """Gives what a model stores of a description, without running any of it."""
    for name in described.keys() - {"type", "source", "inputs"}:
        raise OptionError(unknown("model.custom: the argument", name, ["source", "inputs"]))
    text = described.get("source")
    if not isinstance(text, str) or not text.strip():
        raise OptionError(f"model.custom: expected Python that defines build(), received {text!r}.")
    stored = {"format": FORMAT, "source": text}
    Source(stored).compiled()
    return stored


def imports_tensorflow(described: Mapping[str, Any]) -> bool:
    return bool(re.search(r"^\s*(from|import) tensorflow\b", str(described.get("source")), re.M))


class Source:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        check_format("The model's source", stored.get("format"), FORMAT)
        # Text in an ECL program is indented with that program.
        self._text = textwrap.dedent(re.sub(r"\r\n?", "\n", stored["source"]))
        self._lines = [f"{line}\n" for line in self._text.split("\n")]
        self._name = f"model_custom_{hashlib.sha256(self._text.encode()).hexdigest()[:8]}"
        self._file, self.module = f"<{self._name}>", ModuleType(self._name)

    def compiled(self) -> CodeType:
        with self.blamed():
            return compile(self._text, self._file, "exec", dont_inherit=True)

    def run(self) -> dict[str, Any]:
        """Gives the names that the text defines."""
        # Tracebacks, `inspect` and dataclasses look for a module's lines and for the module.
        linecache.cache[self._file] = (len(self._text), None, self._lines, self._file)
        sys.modules[self._name] = self.module = ModuleType(self._name)
        with self.blamed():
            exec(self.compiled(), vars(self.module))
        return vars(self.module)

    @contextmanager
    def blamed(self, place: str = "") -> Iterator[None]:
        """Surrounds whatever may run the text. `place` is named if none of its lines can be."""
        _check_allowed()
        try:
            yield
        except DeepLearningError:
            raise
        except (Exception, SystemExit) as error:
            if _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
                raise  # no line is at fault, and the caller can suggest a batch size
            raise OptionError(self._explained(error, place)) from error

    def _explained(self, error: BaseException, place: str) -> str:
        numbers = self._lines_of(error)
        what = f"{type(error).__name__}: {_message(error)}"
        if isinstance(error, ModuleNotFoundError):
            what = _OTHER_BACKEND.get(str(error.name).partition(".")[0], what)
        if not numbers:
            return f"model.custom, {place}: {what}" if place else f"model.custom: {what}"
        trail = [f"  line {n}: {self._lines[n - 1].strip()}" for n in dict.fromkeys(numbers)]
        return "\n".join([f"model.custom, line {numbers[-1]}: {what}", *trail])

    def _lines_of(self, error: BaseException) -> list[int]:
        if isinstance(error, SyntaxError) and error.filename == self._file:
            return [min(error.lineno or 1, len(self._lines))]
        frames = traceback.extract_tb(error.__traceback__)
        numbers = [frame.lineno or 1 for frame in frames if frame.filename == self._file]
        # An error in a TensorFlow graph has, in its text, the lines that made the operation.
        numbers = numbers or [int(n) for n in re.findall(rf'{self._file}", line (\d+)', str(error))]
        cause = error.__cause__ or error.__context__
        return numbers or (self._lines_of(cause) if cause else [])


def _check_allowed() -> None:
    try:
        SWITCH.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        pass  # a folder that cannot be looked into may well hold it
    raise OptionError(
        f"model.custom: Python source is turned off on {socket.gethostname()}, by {SWITCH}. "
        "Describe the network with model.add, or ask the site's administrator."
    )


def _message(error: BaseException) -> str:
    """The error's own words, without the call's arguments and the stack that frameworks add."""
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    if bold := re.findall(r"\x1b\[1m(?!Exception encountered)(.*?)\x1b\[0m", text, re.DOTALL):
        text = bold[-1]
    elif text.startswith("Graph execution error"):
        text = re.split(r"\n\s*\[\[", text)[0].rpartition("\n\n")[2]
    return " ".join(text.split())[:_MOST_CHARACTERS]
