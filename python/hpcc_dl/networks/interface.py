"""All that the training loop knows of a network."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Literal, Protocol

from torch import Tensor

from hpcc_dl.errors import OptionError, unknown

Link = Literal["softmax", "sigmoid"]
Inputs = Mapping[str, Tensor]
# Takes a batch's raw outputs and what was expected of them, and gives a number for each row.
RowMeasure = Callable[[Tensor, Tensor], Tensor]

_RECURRENT = ("GRU", "LSTM", "SimpleRNN", "RNN", "Bidirectional")


@dataclass(frozen=True)
class LayerSummary:
    position: int
    name: str
    kind: str
    shape: list[int]  # of one row of its output
    parameters: int


class Network(Protocol):
    """Each kind of network subclasses this, for its defaults."""

    layers: list[LayerSummary]
    # The final activation that `forward` leaves off, so that a loss can work on logits.
    link: Link | None
    # What the network does faster than its plain form would, in words for the user.
    optimisations: Sequence[str] = ()
    # A loss and metrics that the network's author wrote.
    own_loss: RowMeasure | None = None
    own_metrics: Mapping[str, RowMeasure] = MappingProxyType({})
    # The part before anything that is trained, where it is worth computing only once. `forward`
    # takes its result in place of the inputs.
    fixed_part: Callable[[Inputs], dict[str, Tensor]] | None = None
    is_lowered: bool = False  # whether it is all direct torch calls, with no Keras or user's code
    device_name: str | None = None  # where it runs, if that is not the job's own device
    _bias: Tensor | None = None

    def fix_body(self) -> None:
        """Says that only the last layer will change from now on, which may give a `fixed_part`."""
        return

    @property
    def output_bias(self) -> Tensor | None:
        """The bias that is added straight to a classifier's logits, where one is trained."""
        return next((weight for weight in self.parameters() if weight is self._bias), None)

    @cached_property
    def head_positions(self) -> set[int]:
        """Those of the last layers with weights. Only a graph can have several."""
        return set([layer.position for layer in self.layers if layer.parameters][-1:])

    def forward(self, inputs: Inputs, training: bool) -> Tensor: ...

    def hidden(self, inputs: Inputs, layer: str) -> Tensor:
        """A layer's output, by its name or position in `layers`. '' is what feeds the head."""

    def freeze(self, positions: set[int]) -> None:
        """Takes those of `layers` out of training."""

    def parameters(self) -> list[Tensor]:
        """The weights that are trained."""

    def state(self) -> dict[str, Tensor]:
        """Every weight, live, under a name that is the same in every process."""

    def extra_losses(self) -> list[Tensor]:
        """Penalties from the last forward pass."""
        return []

    def after_backward(self) -> None:
        """Runs once the gradients are known."""
        return

    def after_step(self) -> None:
        """Runs after the optimizer has moved the parameters."""
        return

    def reseed(self, seed: int) -> None:
        """Restarts any random numbers that do not come from torch's own generator."""
        return

    def python_state(self) -> object:
        """What a user's code keeps outside tensors. A step that changes it cannot be replayed."""
        return None


def position_of(layers: Sequence[LayerSummary], wanted: str, argument: str) -> int:
    """Finds a layer by its name or position. `argument` is the option that `wanted` came in."""
    by_name = {layer.name: layer.position for layer in layers}
    if wanted.isdecimal():
        if int(wanted) not in (positions := [layer.position for layer in layers]):
            raise OptionError(
                f"{argument}: expected a position from {min(positions)} to {max(positions)}, "
                f"received {wanted}. model.summary lists the layers."
            )
        return int(wanted)
    if wanted not in by_name:
        raise OptionError(unknown(f"{argument}: the layer", wanted, by_name))
    return by_name[wanted]


def operations_a_row(layers: Sequence[LayerSummary]) -> float:
    """Roughly: a weight is used at each place of its layer's output, once forwards, twice back."""
    places = [math.prod(size or 1 for size in layer.shape[:-1]) for layer in layers]
    # A recurrent layer may give only its last step.
    uses = [
        max(places) if one.kind in _RECURRENT else n for one, n in zip(layers, places, strict=True)
    ]
    return 6.0 * sum(
        layer.parameters * (1 if layer.kind == "EinsumDense" else count)  # weights for each place
        for layer, count in zip(layers, uses, strict=True)
        if layer.kind != "Embedding"
    )
