"""Reads what the platform hands an EMBED.

No Python code may loop over an input. When something upstream fails, the platform throws a C++
exception out of the input's iterator, and one that passes through a Python frame corrupts the
interpreter and takes Thor down. So `map` and `chain`, which are C, pull each row and push it on.
"""

import json
from functools import partial
from itertools import chain
from typing import Any, Callable, Dict, Iterable, Iterator, NamedTuple, Union

from hpcc_dl import __version__
from hpcc_dl.embed.job import Tick
from hpcc_dl.embed.launch import REINSTALL
from hpcc_dl.errors import DeepLearningError, WorkerError


class Pushed(NamedTuple):
    """A stage that hands each row of an input to `take`, which gives any rows to put out."""

    rows: Iterable[Any]
    take: Callable[[Any], Iterable[Any]]


Stage = Union[Pushed, Iterator[Any]]


def in_turn(stages: Iterator[Stage], failure: Callable[[str], Tick]) -> Iterator[Tick]:
    """The rows of each stage. One runs to its end before the next is asked for.

    The plugin adds a C++ backtrace to whatever is raised, so an error first goes out as a `failure`
    row, on which the ECL fails with the message alone. Whoever reads on gets the exception.
    """

    def told(take: Callable[[Any], Iterable[Any]], given: Any) -> Iterator[Any]:
        try:
            yield from take(given)
        except DeepLearningError as error:
            yield failure(str(error))
            raise

    def rows_by_stage() -> Iterator[Iterable[Any]]:
        try:
            for stage in stages:
                if isinstance(stage, Pushed):
                    yield chain.from_iterable(map(partial(told, stage.take), stage.rows))
                else:
                    yield told(iter, stage)
        except DeepLearningError as error:
            yield [failure(str(error))]
            raise

    return chain.from_iterable(rows_by_stage())


def checked(text: str) -> Dict[str, Any]:
    request: Dict[str, Any] = json.loads(text)
    if request["version"] != __version__:
        raise WorkerError(
            f"The DeepLearning bundle is version {request['version']}, and its runtime on this "
            f"node is version {__version__}. {REINSTALL} "
            "If it is the bundle that is older, run hpcc-dl bundle install instead."
        )
    return request
