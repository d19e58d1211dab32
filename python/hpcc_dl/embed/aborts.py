"""Finds out whether hThor's workunit has been aborted.

Thor and Roxie stop reading an embed's rows when it is. hThor lets the graph run on for five
minutes, and nothing that ECL can call tells of it, so Dali is asked.
"""

import os
import re
import time
from functools import lru_cache

from hpcc_dl import pod
from hpcc_dl.embed import dali
from hpcc_dl.errors import WorkerError

_SECONDS_BETWEEN = 4.0


class AbortWatch:
    def __init__(self) -> None:
        self._question, self._asked = _question(), time.monotonic()

    def check(self) -> None:
        """Raises if the workunit has been aborted. It is cheap enough to call for every row."""
        if not self._question or time.monotonic() - self._asked < _SECONDS_BETWEEN:
            return
        if re.search(r"Count of \S+ is: 1\b", dali.ask(*self._question)):
            raise WorkerError("The workunit was aborted.")
        self._asked = time.monotonic()


@lru_cache(maxsize=1)
def _question() -> "list[str]":
    program, flags = pod.command(os.getpid())
    if program != "hthor" or not {"--workunit", "--daliServers"} <= flags.keys():
        return []
    return [flags["--daliServers"], "count", f"/WorkUnitAborts/{flags['--workunit']}"]
