"""A transformers module that turns each text or image into one vector."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from hpcc_dl.networks.lowering.kernels import is_traced
from hpcc_dl.networks.pretrained import library
from hpcc_dl.networks.pretrained.framing import Framing

Pooling = Literal["mean", "first", "own"]  # of the tokens' vectors; "own" is the module's pooler
_ROWS_ALIKE = 16


@dataclass(frozen=True)
class Recipe:
    """All of an encoder but its weights."""

    settings: dict[str, Any]
    pooling: Pooling
    framing: Framing | None  # for images

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        framing = stored["framing"] and Framing(**stored["framing"])
        return cls(stored["settings"], stored["pooling"], framing)


class Stage(NamedTuple):
    name: str
    kind: str
    weights: Sequence[Tensor]


class Encoder:
    def __init__(self, recipe: Recipe) -> None:
        self._framing, self._pooling = recipe.framing, recipe.pooling
        self.reads_text = recipe.framing is None
        self.module = library.unfilled(recipe.settings).eval()
        pooler = getattr(self.module, "pooler", None)
        if recipe.pooling != "own" and isinstance(pooler, nn.Module):
            self.module.pooler = None  # type: ignore[assignment]

    @cached_property
    def stages(self) -> list[Stage]:
        """What comes before the blocks, each block, and the rest."""
        blocks = [
            Stage(f"block_{number}", type(block).__name__, list(block.parameters()))
            for number, block in enumerate(self._blocks, 1)
        ]
        in_blocks = {id(weight) for block in blocks for weight in block.weights}
        weights = list(self.module.parameters())
        first = next(index for index, weight in enumerate(weights) if id(weight) in in_blocks)
        rest = [weight for weight in weights[first:] if id(weight) not in in_blocks]
        return [
            Stage("embeddings", "Embedding", weights[:first]),
            *blocks,
            Stage("pooled", "Pooling", rest),
        ]

    def set_training(self, training: bool) -> None:
        """Dropout follows this. Batch statistics stay the makers', who had far larger batches."""
        if self.module.training != training:
            for part in self.module.modules():
                part.training = training and not hasattr(part, "running_mean")

    def vectors(self, values: Tensor, is_pair: bool = False) -> Tensor:
        if is_pair:  # on a CPU, padding costs more than running rows of like lengths apart
            (values, segments), size = (
                _closed_up(values),
                _ROWS_ALIKE if values.is_cpu else len(values),
            )
            order = values.count_nonzero(1).argsort(stable=True)
            parts = [
                self._pooled(_trimmed(values[own]), segments[own]) for own in order.split(size)
            ]
            return torch.cat(parts)[order.argsort()]
        # A trace would keep one batch's cut for all.
        return self._pooled(_trimmed(values) if self.reads_text and not is_traced() else values)

    def outputs_by_stage(self, values: Tensor, is_pair: bool = False) -> list[Tensor]:
        outputs: list[Tensor] = []

        def keep_input(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> None:
            outputs.append((*given, *named.values())[0])

        def keep_output(_: nn.Module, __: Any, output: Any) -> None:
            outputs.append(output if isinstance(output, Tensor) else output[0])

        first = self._blocks[0]
        with first.register_forward_pre_hook(keep_input, with_kwargs=True), ExitStack() as hooks:
            for block in self._blocks:
                hooks.enter_context(block.register_forward_hook(keep_output))
            pooled = self._pooled(*_closed_up(values)) if is_pair else self._pooled(values)
        # ALBERT calls one block many times, so the outputs can outnumber the blocks.
        return [outputs[0], *outputs[-len(self._blocks) :], pooled]

    @cached_property
    def _blocks(self) -> list[nn.Module]:
        lists = [part for part in self.module.modules() if isinstance(part, nn.ModuleList)]
        return list(max(lists, key=lambda part: sum(w.numel() for w in part.parameters())))

    def _pooled(self, values: Tensor, segments: Tensor | None = None) -> Tensor:
        if self._framing:
            output = self.module(pixel_values=self._framing(values), return_dict=True)
            states = output.last_hidden_state
            if self._pooling == "first":
                return states[:, 0]
            if (own := output.get("pooler_output")) is not None:
                return own.flatten(1)
            return states.mean(1 if states.ndim == 3 else (2, 3))
        # An empty text keeps its first place, as attention to nothing is undefined.
        mask = (values > 0) | (torch.arange(values.shape[1], device=values.device) == 0)
        given = {"input_ids": (values - 1).clamp(min=0), "attention_mask": mask.long()}
        if segments is not None and getattr(self.module.config, "type_vocab_size", 0) > 1:
            given["token_type_ids"] = segments[:, : values.shape[1]]
        states = self.module(**given, return_dict=True).last_hidden_state
        return states[:, 0] if self._pooling == "first" else masked_mean(states, mask)


def _trimmed(tokens: Tensor) -> Tensor:
    """Cuts off the padding that every row has."""
    return tokens[:, : max(1, int(tokens.any(0).sum()))]


def _closed_up(passages: Tensor) -> tuple[Tensor, Tensor]:
    """Moves all the padding to the end. Also gives the half that each token came from."""
    order = (passages == 0).to(torch.int8).argsort(dim=1, stable=True)
    return passages.gather(1, order), (order >= passages.shape[1] // 2).long()


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
