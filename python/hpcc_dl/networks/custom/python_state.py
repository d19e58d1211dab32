"""What a user's code keeps in Python rather than in tensors: counters and random generators."""

import random
from collections.abc import Iterable

import numpy as np
from keras.src.backend.common import global_state


def reseed(seed: int) -> None:
    """Restarts the generators that a user's code may draw from. It runs before every step."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    global_state.set_global_attribute("global_random_seed", seed)
    global_state.set_global_attribute("global_seed_generator", None)


def of(holders: Iterable[object]) -> object:
    """A copy of those generators' state, and of the holders' attributes and their classes'."""
    attributes = [dict(vars(owner)) for holder in holders for owner in (holder, type(holder))]
    return _copied([random.getstate(), np.random.get_state(), attributes], depth=5)


def _copied(value: object, depth: int) -> object:
    match value:
        case bool():  # such as `training`, which follows from the call
            return None
        case int() | float() | str() | np.generic():
            return repr(value)
        case np.ndarray():
            return hash(value.tobytes())
        case np.random.Generator():
            return repr(value.bit_generator.state)
        case np.random.RandomState():
            return _copied(value.get_state(), 1)
        case random.Random():
            return value.getstate()
        case dict() if depth:
            return [_copied(part, depth - 1) for part in value.values()]
        case list() | tuple() if depth:
            return [_copied(part, depth - 1) for part in value]
    return None
