"""What a user's code keeps in Python rather than in tensors: counters and random generators."""

import inspect
import itertools
import random
from collections import deque
from collections.abc import Iterable
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
from keras.src.backend.common import global_state


def reseed(seed: int) -> None:
    """Restarts the generators that a user's code may draw from. It runs before every step."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    global_state.set_global_attribute("global_random_seed", seed)
    global_state.set_global_attribute("global_seed_generator", None)


def of(source: ModuleType, layers: Iterable[object]) -> object:
    """A copy of those generators' state, and of all that the source and the layers can count in."""
    seen: set[int] = set()

    def copied(value: Any) -> object:
        match value:
            case bool():  # such as `training`, which follows from the call
                return None
            case int() | float() | str() | np.generic() | itertools.count():
                return repr(value)
            case np.ndarray():
                return hash(value.tobytes())
            case np.random.Generator():
                return repr(value.bit_generator.state)
            case np.random.RandomState():
                return repr(value.get_state())
            case random.Random():
                return value.getstate()
        if id(value) in seen:
            return None
        seen.add(id(value))
        return [copied(part) for part in _parts(value, source)]

    held = [part for holder in (source, *layers) for part in vars(holder).values()]
    return copied([random.getstate(), np.random.get_state(), *held])


def _parts(value: Any, source: ModuleType) -> list[object]:
    """What a value holds, if it is a container or of the source's own making."""
    if isinstance(value, list | tuple | set | deque | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, GeneratorType):
        return list(inspect.getgeneratorlocals(value).values())
    if getattr(value, "__module__", None) != source.__name__:
        return []
    if isinstance(value, FunctionType):
        return list(inspect.getclosurevars(value).nonlocals.values())
    return list(getattr(value, "__dict__", {}).values())
