"""All that the training loop knows of a network."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

Link = Literal["softmax", "sigmoid"]
Inputs = Mapping[str, Tensor]
# Takes a batch's raw outputs and what was expected of them, and gives a number for each row.
RowMeasure = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class LayerSummary:
    position: int
    name: str
    kind: str
    shape: list[int]  # of one row of its output
    parameters: int


class Network(Protocol):
    # The final activation that `forward` leaves off, so that a loss can work on logits.
    link: Link | None
    # What the network does faster than its plain form would, in words for the user.
    optimisations: list[str]
    layers: list[LayerSummary]
    # The bias that is added straight to a classifier's logits, where there is one.
    output_bias: Tensor | None
    # A loss and metrics that the network's author wrote.
    own_loss: RowMeasure | None
    own_metrics: Mapping[str, RowMeasure]
    # The part before anything that is trained, where it is worth computing only once. `forward`
    # takes its result in place of the inputs.
    fixed_part: Callable[[Inputs], dict[str, Tensor]] | None

    def forward(self, inputs: Inputs, training: bool) -> Tensor: ...

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        """A layer's output, by its name or position in `layers`. '' is what feeds the head."""

    def freeze(self, positions: set[int]) -> None:
        """Takes those of `layers` out of training."""

    def extra_losses(self) -> list[Tensor]:
        """Penalties from the last forward pass."""

    def after_step(self) -> None:
        """Runs after the optimizer has moved the parameters."""

    def parameters(self) -> list[Tensor]:
        """The weights that are trained."""

    def state(self) -> dict[str, Tensor]:
        """Every weight, live, under a name that is the same in every process."""

    def reseed(self, seed: int) -> None:
        """Restarts any random numbers that do not come from torch's own generator."""


def operations_a_row(network: Network) -> float:
    """Roughly: a weight is used at each place of its layer's output, once forwards, twice back."""
    return 6.0 * sum(
        layer.parameters * math.prod(size or 1 for size in layer.shape[:-1])
        for layer in network.layers
        if layer.kind != "Embedding"
    )
