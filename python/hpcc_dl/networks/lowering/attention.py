"""The direct form of attention."""

import operator
from functools import reduce

from keras import layers
from torch import Tensor
from torch.nn import functional

from hpcc_dl.networks.lowering.forms import Form, mask_of, require, weight, with_mask


def multi_head(layer: layers.MultiHeadAttention) -> Form:
    settings = layer.get_config()
    require(not settings["use_gate"] and settings["sliding_window"] is None)
    require(tuple(settings["attention_axes"]) == (1,))
    parts = (layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense)
    *inward, (kernel, bias) = [(weight(part, "kernel"), weight(part, "bias")) for part in parts]
    require(kernel.dim() == 3 and all(part.equation == "abc,cde->abde" for part in parts[:3]))
    rate = layer.dropout

    def form(
        training: bool,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        *,
        attention_mask: Tensor | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor:
        sources = (query, value if key is None else key, value)
        asking = mask_of(query)
        allowed = _allowed([value] if key is None else [value, key], attention_mask)
        for source in sources:  # as Keras does, which the layers after this one can tell
            with_mask(source, None)
        queries, keys, values = (_heads(x, *own) for x, own in zip(sources, inward, strict=True))
        sees = None if asking is None else asking[:, None, :, None]
        if allowed is not None:
            allowed = (
                allowed.expand(-1, -1, query.shape[1], -1).tril() if use_causal_mask else allowed
            )
            has_keys = allowed.any(-1, keepdim=True)
            # Kernels differ over a step that may see nothing, so they are never given one.
            allowed, sees = allowed | ~has_keys, has_keys if sees is None else sees & has_keys
        attended = functional.scaled_dot_product_attention(
            *(queries, keys, values, allowed),
            dropout_p=rate if training else 0.0,
            is_causal=use_causal_mask and allowed is None,
        ).transpose(1, 2)
        if sees is not None:
            # For such a step Keras weighs all values alike, or none if the layer has dropout.
            sees = sees.transpose(1, 2).to(attended.dtype)
            attended = attended * sees if rate else values.mean(2)[:, None].lerp(attended, sees)
        result = functional.linear(attended.flatten(2), kernel.flatten(0, 1).t(), bias)
        return with_mask(result, asking)

    return form


def _heads(steps: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """[row, head, step, value]"""
    flat = functional.linear(steps, kernel.flatten(1).t(), None if bias is None else bias.flatten())
    return flat.unflatten(-1, kernel.shape[1:]).transpose(1, 2)


def _allowed(seen: list[Tensor], stated: Tensor | None) -> Tensor | None:
    """Which keys a query may see, as [row, head, query, key], or 1 where all are alike."""
    masks = [mask[:, None, None] for steps in seen if (mask := mask_of(steps)) is not None]
    if stated is not None:
        while stated.dim() < 4:
            stated = stated.unsqueeze(-3)
        masks.append(stated.bool().expand(-1, -1, -1, seen[0].shape[1]))
    return reduce(operator.and_, masks) if masks else None
