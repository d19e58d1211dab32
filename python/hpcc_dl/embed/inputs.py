"""Reads what the platform hands an EMBED.

No Python code may loop over an input. When something upstream fails, the platform throws a C++
exception out of the input's iterator, and one that passes through a Python frame corrupts the
interpreter and takes Thor down. So `map` and `chain`, which are C, pull each row and push it on.
"""

import json
from itertools import chain
from typing import Any, Callable, Dict, Iterable, Iterator

from hpcc_dl import __version__
from hpcc_dl.embed.job import Tick
from hpcc_dl.embed.launch import REINSTALL
from hpcc_dl.errors import WorkerError


def pushed(rows: Iterable[Any], take: Callable[[Any], Iterable[Tick]]) -> Iterator[Tick]:
    return chain.from_iterable(map(take, rows))


def checked(text: str) -> Dict[str, Any]:
    request: Dict[str, Any] = json.loads(text)
    if request["version"] != __version__:
        raise WorkerError(
            f"The DeepLearning bundle is version {request['version']}, and its runtime on this "
            f"node is version {__version__}. {REINSTALL} "
            "If it is the bundle that is older, run hpcc-dl bundle install instead."
        )
    return request
