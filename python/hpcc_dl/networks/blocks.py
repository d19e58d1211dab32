"""Blocks of Keras's layers whose sizes depend on their input."""

from itertools import count

from keras import KerasTensor, layers, ops

from hpcc_dl.networks.graph import padding_mask

# Keras's default of 0.99 leaves the statistics stale for the first thousand steps.
_MOMENTUM = 0.9


def residual(values: KerasTensor, name: str, filters: int, stride: int = 1) -> KerasTensor:
    """Two normalised 3 by 3 convolutions, added to their own input."""
    names = (f"{name}_{number}" for number in count(1))

    def convolved(given: KerasTensor, size: int, step: int) -> KerasTensor:
        given = layers.Conv2D(filters, size, step, "same", use_bias=False, name=next(names))(given)
        return layers.BatchNormalization(momentum=_MOMENTUM, name=next(names))(given)

    change = convolved(layers.ReLU(name=next(names))(convolved(values, 3, stride)), 3, 1)
    if change.shape != values.shape:
        values = convolved(values, 1, stride)
    return layers.ReLU(name=next(names))(layers.Add(name=next(names))([values, change]))


def transformer(
    values: KerasTensor, name: str, heads: int, hidden: int, dropout: float = 0.1
) -> KerasTensor:
    """An encoder block: self-attention, then two dense layers, each added to its own input."""
    _check_steps(values)
    names, width = (f"{name}_{number}" for number in count(1)), values.shape[-1]

    def added(given: KerasTensor, change: KerasTensor) -> KerasTensor:
        return layers.Add(name=next(names))(
            [given, layers.Dropout(dropout, name=next(names))(change)]
        )

    # Normalising first needs no warm-up. It also gives attention a copy, whose mask Keras clears.
    normal = layers.LayerNormalization(name=next(names))(values)
    attend = layers.MultiHeadAttention(heads, max(1, width // heads), name=next(names))
    values = added(values, attend(normal, normal))
    normal = layers.LayerNormalization(name=next(names))(values)
    widened = layers.Dense(hidden, "relu", name=next(names))(normal)
    return added(values, layers.Dense(width, name=next(names))(widened))


def positions(values: KerasTensor, name: str) -> KerasTensor:
    """Adds a learnt vector for each place, since attention alone cannot tell the order of steps."""
    _check_steps(values)
    steps, width = values.shape[1:]
    places = ops.cumsum(ops.ones_like(values[:, :, 0], dtype="int32"), axis=1)
    # A sum keeps its mask only if both sides have it, so padding is given the place 0.
    if (mask := padding_mask(values)) is not None:
        places = ops.where(mask, places, 0)
    embed = layers.Embedding(steps + 1, width, mask_zero=mask is not None, name=f"{name}_1")
    vectors = embed(places)
    return layers.Add(name=f"{name}_2")([values, vectors])


def _check_steps(values: KerasTensor) -> None:
    if len(values.shape) != 3:
        raise ValueError("Expected rows of shape [steps, values].")
