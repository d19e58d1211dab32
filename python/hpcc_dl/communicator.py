"""The workers that train one model together, as each of them sees the others."""

from collections.abc import Sequence
from typing import Any, Protocol


class Communicator(Protocol):
    """Every worker must make the same calls, in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def hosts(self) -> list[str]:
        """By rank. Workers of one host share its memory and can see each other's processes."""

    @property
    def waited(self) -> float:
        """The seconds that this worker has spent waiting for the others."""

    def all_to_all(self, contents: Sequence[bytes]) -> list[bytes]:
        """Sends each worker its own bytes, and gives those that each has sent this one."""

    def all_gather(self, value: Any) -> list[Any]:
        """Gives every worker's value, by rank. A value is anything that JSON holds."""

    def gather(self, content: bytes, to: int = 0) -> list[bytes]:
        """Gives one worker everybody's bytes, by rank, and the others nothing."""

    def broadcast(self, content: bytes, by: int = 0) -> bytes:
        """Gives everybody one worker's bytes."""


class _SingleProcess:
    rank, size = 0, 1
    waited = 0.0

    @property
    def hosts(self) -> list[str]:
        return [""]

    def all_to_all(self, contents: Sequence[bytes]) -> list[bytes]:
        return list(contents)

    def all_gather(self, value: Any) -> list[Any]:
        return [value]

    def gather(self, content: bytes, to: int = 0) -> list[bytes]:
        return [content]

    def broadcast(self, content: bytes, by: int = 0) -> bytes:
        return content


SINGLE_PROCESS: Communicator = _SingleProcess()
