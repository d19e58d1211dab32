"""The direct forms of recurrent layers: torch's fused kernels, which are cuDNN's on a GPU."""

import operator
from collections.abc import Callable

import keras
import torch
from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering import kernels
from hpcc_dl.networks.lowering.forms import Form, mask_of, require, weight
from hpcc_dl.networks.lowering.gru import gru

# Each kind's kernel, and which of Keras's gates comes at each of torch's places.
_KERNELS: dict[type, tuple[Callable[..., tuple[Tensor, ...]], list[int]]] = {
    layers.GRU: (torch.gru, [1, 0, 2]),
    layers.LSTM: (torch.lstm, [0, 1, 2, 3]),
    layers.SimpleRNN: (torch.rnn_tanh, [0]),
}
_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda one, other: torch.cat([one, other], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda one, other: (one + other) / 2,
}


def one_way(layer: keras.Layer) -> Form:
    require(type(layer) in _KERNELS)
    cell = layer.cell
    require(not (layer.stateful or layer.return_state or cell.recurrent_dropout))
    require(cell.activation is keras.activations.tanh and getattr(cell, "reset_after", True))
    require(getattr(cell, "recurrent_activation", None) in (keras.activations.sigmoid, None))
    recur = _recurrence(layer)

    def form(training: bool, values: Tensor, *, mask: Tensor | None = None) -> Tensor:
        mask, steps = mask_of(values, mask), values.float()
        if training and 0 < cell.dropout < 1:  # it drops the same values at every step
            steps = steps * functional.dropout(torch.ones_like(steps[:, :1]), cell.dropout)
        if layer.go_backwards:
            steps, mask = steps.flip(1), None if mask is None else mask.flip(1)
        if mask is not None:
            return _skipping(layer, recur, steps, mask)
        outputs = recur(steps.transpose(0, 1))
        return outputs.transpose(0, 1) if layer.return_sequences else outputs[-1]

    return form


def both_ways(layer: layers.Bidirectional) -> Form:
    require(layer.merge_mode in _MERGES)
    forwards, backwards = one_way(layer.forward_layer), one_way(layer.backward_layer)

    def form(training: bool, values: Tensor, *, mask: Tensor | None = None) -> Tensor:
        one, other = (way(training, values, mask=mask) for way in (forwards, backwards))
        return _MERGES[layer.merge_mode](one, other.flip(1) if layer.return_sequences else other)

    return form


def _recurrence(layer: keras.Layer) -> Callable[[Tensor], Tensor]:
    """From [step, row, value] to the output at every step."""
    (fused, gates), cell = _KERNELS[type(layer)], layer.cell
    weights = [weight(cell, name) for name in ("kernel", "recurrent_kernel", "bias")]
    weights = [part for part in weights if part is not None]
    # torch has a bias for the inputs and one for the state, and zeros stand for any missing.
    width, device = len(gates) * cell.units, weights[0].device
    lacking = torch.zeros(2 * width - sum(bias.numel() for bias in weights[2:]), device=device)
    # cuDNN takes its weights as they are only if they lie end to end, in its own order.
    rows = sum(len(kernel) for kernel in weights[:2]) + 2
    places = torch.arange(rows * width, device=device).view(rows, len(gates), -1)[:, gates]
    parts = [part.t() for part in places.flatten(1).split([len(weights[0]), cell.units, 1, 1])]
    order, sizes = torch.cat([part.flatten() for part in parts]), [part.numel() for part in parts]

    def recur(steps: Tensor) -> Tensor:
        # Asked for bfloat16, autocast may give cuDNN float16, whose gradients would underflow.
        with torch.autocast(device.type, enabled=False):
            flat = torch.cat([*(part.flatten() for part in weights), lacking])
            of_inputs, of_state, *biases = flat.index_select(0, order).split(sizes)
            own = [of_inputs.view(width, -1), of_state.view(width, -1), *biases]
            if fused is torch.gru and kernels.suit(steps):
                return gru(steps, *own)
            start = steps.new_zeros(1, steps.shape[1], cell.units)
            state = (start, start) if fused is torch.lstm else start
            # cuDNN keeps what gradients need only when it is told that it is training.
            keeps = torch.is_grad_enabled()
            return fused(steps, state, own, True, 1, 0.0, keeps, False, False)[0]

    return recur


def _skipping(
    layer: keras.Layer, recur: Callable[[Tensor], Tensor], values: Tensor, mask: Tensor
) -> Tensor:
    """Moves each row's real steps to its front, and then fetches their outputs back.

    What the kernel computes after them is never used, so the host need not know any row's length.
    """
    rows, steps, width = values.shape
    row = torch.arange(rows, device=values.device)[:, None]
    counts = mask.cumsum(1)  # of the real steps so far
    places = counts * mask  # from 1, and 0 for padding
    # All of a row's padding goes to its last step, which no real one then needs.
    targets = row.add((places - 1) % steps, alpha=rows).flatten()
    moved = values.new_zeros(steps * rows, width).index_copy_(0, targets, values.flatten(0, 1))
    outputs = recur(moved.view(steps, rows, width))
    # Padding repeats the output before it, unless the layer wants zeros there.
    wanted = places if layer.zero_output_for_mask else counts
    wanted = wanted if layer.return_sequences else wanted[:, -1:]
    index = row.add((wanted - 1).clamp(min=0), alpha=rows)
    found = outputs.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, wanted.shape)
    found = found * (wanted > 0)[..., None]
    return found if layer.return_sequences else found.squeeze(1)
