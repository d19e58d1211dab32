"""How a worker talks to the others that train the same model."""

import json
from collections.abc import Sequence
from typing import Any


class Communicator:
    """Every worker must make the same calls, in the same order.

    As it stands this is a lone process's. `cluster.ProcessGroup` is the one for several.
    """

    rank, size = 0, 1
    hosts: Sequence[str] = ("",)  # by rank; workers of one host share its memory and its processes
    waited = 0.0  # the seconds that this worker has spent waiting for the others

    def all_to_all(self, contents: Sequence[bytes]) -> list[bytes]:
        """Sends each worker its own bytes, and gives those that each has sent this one."""
        return list(contents)

    def broadcast(self, content: bytes, by: int = 0) -> bytes:
        """Gives everybody one worker's bytes."""
        return content

    def all_gather(self, value: Any) -> list[Any]:
        """Gives every worker's value, by rank. A value is anything that JSON holds."""
        return list(map(json.loads, self.all_to_all([json.dumps(value).encode()] * self.size)))

    def gather(self, content: bytes) -> list[bytes]:
        """Gives the first worker everybody's bytes, by rank, and the others nothing."""
        received = self.all_to_all([content, *[b""] * (self.size - 1)])
        return [] if self.rank else received


SINGLE_PROCESS = Communicator()
