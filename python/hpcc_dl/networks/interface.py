"""All that the training loop knows of a network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

Link = Literal["softmax", "sigmoid"]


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

    def forward(self, inputs: Mapping[str, Tensor], training: bool) -> Tensor: ...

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
