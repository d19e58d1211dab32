"""Lets a network that has batch normalisation learn from a batch of one row."""

from collections.abc import Callable

import torch
from torch import Tensor

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.interface import Inputs, Network

Forward = Callable[[Inputs, bool], Tensor]


def check_batch_size(network: Network, batch_size: int, is_tensorflow: bool) -> None:
    """One picture or sequence has a variance over its places, but one flat row has none."""
    least = 3 if is_tensorflow else 2  # pairs can leave a row over, which only torch makes up for
    for layer in network.layers if batch_size < least else []:
        if "BatchNorm" in layer.kind and len(layer.shape) == 1:
            raise OptionError(
                f"batch size: expected at least {least}, as layer {layer.position} ({layer.name}) "
                f"normalises over a batch's rows, received {batch_size}."
            )


def needs_several_rows(network: Network, batch_size: int) -> bool:
    keeps_variances = any(n.endswith(("running_var", "moving_variance")) for n in network.state())
    return keeps_variances and batch_size > 1


def training_outputs(forward: Forward, inputs: Inputs, needs_several: bool) -> Tensor:
    """A worker's share of any batch may be one row, which is then normalised as in scoring."""
    if not needs_several or len(next(iter(inputs.values()))) > 1:
        return forward(inputs, True)
    # cuDNN's recurrent layers give gradients only in training mode.
    with torch.backends.cudnn.flags(enabled=False):
        return forward(inputs, False)
