"""Muon's part of an update (Jordan and others, 2024): momentum made nearly orthogonal.

torch's own takes no convolution's kernel, and reads its rate on the host, so it cannot be replayed.
"""

import math
from collections.abc import Callable

from torch import Tensor

from hpcc_dl.networks.interface import Network

AsMatrix = Callable[[Tensor], Tensor]

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAMS_SIZE = 0.2  # the usual root mean square of Adam's step, so that one rate serves both


def hidden_matrices(network: Network) -> dict[int, AsMatrix]:
    """The parameters that Muon moves, by index: not embeddings, nor the last layer's."""
    names = {id(weight): name.lower() for name, weight in network.state().items()}
    found: dict[int, AsMatrix] = {}
    for index, weight in enumerate(network.parameters()):
        if weight.ndim > 1 and "embed" not in (name := names.get(id(weight), "")):
            # Keras puts a layer's outputs on the last axis, and torch on the first.
            found[index] = _by_last if name.endswith("kernel") else _by_first
    return dict(list(found.items())[:-1])


def direction(momentum: Tensor) -> Tensor:
    is_tall = len(momentum) > momentum.shape[1]
    wide = momentum.T if is_tall else momentum
    wide = wide / wide.norm().clamp(min=1e-7)
    first, third, fifth = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), wide, beta=first)
    return (wide.T if is_tall else wide) * (_ADAMS_SIZE * math.sqrt(wide.shape[1]))


def _by_last(weight: Tensor) -> Tensor:
    return weight.flatten(0, -2)


def _by_first(weight: Tensor) -> Tensor:
    return weight.flatten(1)
