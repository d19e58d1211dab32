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


def matrices(network: Network) -> dict[int, str]:
    """The names of the parameters that are neither a scale nor a bias, by index."""
    names = {id(weight): name.lower() for name, weight in network.state().items()}
    named = ((w, names.get(id(w), "")) for w in network.parameters())
    # Attention's biases and a GRU's have two dimensions.
    return {
        n: name for n, (w, name) in enumerate(named) if w.ndim > 1 and not name.endswith("bias")
    }


def hidden_matrices(network: Network) -> dict[int, AsMatrix]:
    """Those that Muon moves: not embeddings, nor the last layer's."""
    layers = [(index, name) for index, name in matrices(network).items() if "embed" not in name]
    # Keras puts a layer's outputs on the last axis, and torch on the first.
    return {
        index: _by_last if name.endswith("kernel") else _by_first for index, name in layers[:-1]
    }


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
