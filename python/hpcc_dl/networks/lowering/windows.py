"""Lays values out for torch's convolutions and pooling.

Keras has the channels last, and torch names them first. To move them is only a change of strides,
which torch knows as channels-last. It has no such layout for sequences, so each is taken as an
image that is one row high.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

Margins = list[tuple[int, int]]  # before and after, along each axis


def as_image(values: Tensor) -> Tensor:
    return (values.unsqueeze(1) if values.dim() == 3 else values).movedim(-1, 1)


def like(values: Tensor, image: Tensor) -> Tensor:
    """Undoes what `as_image` did to the values."""
    result = image.movedim(1, -1)
    return result.squeeze(1) if values.dim() == 3 else result


def sides(sizes: Sequence[int]) -> tuple[int, ...]:
    """A window's size or strides, over what `as_image` gives."""
    return (1, *sizes) if len(sizes) == 1 else tuple(sizes)


def margins(image: Tensor, padding: str, spans: Sequence[int], strides: Sequence[int]) -> Margins:
    """What Keras adds around an image, for a window of these spans."""
    if padding != "same":
        return [(span - 1 if padding == "causal" else 0, 0) for span in spans]
    totals = [
        max(0, span - 1 - (size - 1) % stride)
        for size, span, stride in zip(image.shape[2:], spans, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def padded(image: Tensor, around: Margins, value: float = 0) -> Tensor:
    """A negative margin crops."""
    flat = [size for pair in reversed(around) for size in pair]
    if not any(flat):
        return image
    return functional.pad(image.movedim(1, -1), [0, 0, *flat], value=value).movedim(-1, 1)
