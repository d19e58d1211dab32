"""A task's loss on torch, for the batches that a loader gives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hpcc_dl.config import loss_name
from hpcc_dl.data.loader import Batch
from hpcc_dl.networks.criterion import Criterion
from hpcc_dl.networks.interface import Link, Network, RowMeasure
from hpcc_dl.networks.keras_network import loss_function
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.tasks.base import Part, Task


class Objective(Criterion):
    def __init__(
        self,
        task: Task,
        reconstructed: Sequence[str],
        link: Link | None,
        loss: str | None,
        device: torch.device,
        own_loss: RowMeasure | None = None,
        smoothing: float = 0.0,
    ) -> None:
        """`reconstructed` names the inputs that are the target, if the batches have none."""
        keras_loss = partial(loss_function, device=device)
        super().__init__(task, TorchOps(device), link, loss, keras_loss, own_loss, smoothing)
        self._link: Link | None
        self._reconstructed, self._named, self._device = reconstructed, loss_name(loss), device

    def of_part(self, part: Part) -> "Objective":
        """For one of the targets alone, without label smoothing."""
        return Objective(part.task, (), self._link, part.loss_among(self._named), self._device)

    def expected(self, batch: Batch) -> Tensor:
        if batch.weights is not None:
            self.check_can_weigh("row weights")
        if batch.targets is not None:
            return batch.targets
        return torch.cat([batch.inputs[name].flatten(1) for name in self._reconstructed], 1)

    def _tilted_losses(self, raw: Tensor, targets: Tensor) -> Tensor:
        """Members answer a row one after another, and each is judged alone, so that they differ."""
        if (members := len(raw) // len(targets)) <= 1:
            return super()._tilted_losses(raw, targets)
        repeated = torch.stack([targets] * members, 1).flatten(0, 1)
        return super()._tilted_losses(raw, repeated).unflatten(0, (-1, members)).mean(1)

    def hits(self, raw: Tensor, targets: Tensor) -> Tensor | None:
        if len(raw) > len(targets):
            raw = raw.unflatten(0, (len(targets), -1)).mean(1)
        return super().hits(raw, targets)

    def scored(self, raw: Tensor, batch: Batch) -> Tensor:
        reconstructed = [batch.inputs[name] for name in self._reconstructed]
        return self.task.scored(self.ops, self.outputs(raw), reconstructed)


def objective_of(
    network: Network,
    preprocessing: Preprocessing,
    loss: str | None,
    device: torch.device,
    smoothing: float = 0.0,
) -> Objective:
    task, reconstructed = preprocessing.task, preprocessing.reconstructed
    return Objective(task, reconstructed, network.link, loss, device, network.own_loss, smoothing)


class TorchOps:
    """Stands in for `keras.ops`, whose checks and conversions would slow every step."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.equal, self.log_sigmoid = device, torch.eq, functional.logsigmoid

    def __getattr__(self, name: str) -> Any:
        """The rest are alike in both, so long as an axis is passed by position."""
        return getattr(torch, name)

    def array(self, values: float | Sequence[float], dtype: str) -> Tensor:
        return torch.tensor(values, dtype=getattr(torch, dtype), device=self._device)

    def cast(self, values: Tensor, dtype: str) -> Tensor:
        return values.to(getattr(torch, dtype))

    def stop_gradient(self, values: Tensor) -> Tensor:
        return values.detach()

    def one_hot(self, classes: Tensor, width: int) -> Tensor:
        zeros = torch.zeros(len(classes), width, device=classes.device)
        return zeros.scatter_(1, classes[:, None], 1.0)

    def sparse_categorical_crossentropy(self, y: Tensor, x: Tensor, from_logits: bool) -> Tensor:
        assert from_logits
        return functional.cross_entropy(x, y, reduction="none")

    def binary_crossentropy(self, y: Tensor, x: Tensor, from_logits: bool) -> Tensor:
        assert from_logits
        return functional.binary_cross_entropy_with_logits(x, y, reduction="none")
