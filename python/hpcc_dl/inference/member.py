"""One of a model's networks, ready on its device."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.data import prefetch
from hpcc_dl.data.loader import Resident, in_order
from hpcc_dl.inference import predict
from hpcc_dl.inference.evaluation import OwnMetrics
from hpcc_dl.inference.narrowing import NarrowNetwork
from hpcc_dl.inference.objective import objective_of
from hpcc_dl.models.model import Member
from hpcc_dl.preprocessing.pipeline import Examples
from hpcc_dl.records.columns import Array
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.metrics import Metric, Outcomes

Encoded = dict[str, Array]  # some rows, as one member's network takes them


class ReadyMember:
    """One network on its device."""

    def __init__(self, member: Member, loss: str | None, device: torch.device) -> None:
        self.preprocessing, self._device = member.preprocessing, device
        self.network, self.intervals = predict.restore(member, device), member.intervals
        self.objective = objective_of(self.network, self.preprocessing, loss, device)

    def of_target(self, target: str) -> Self:
        other, part = copy.copy(self), self.preprocessing.task.part(target)
        other.preprocessing = dataclasses.replace(self.preprocessing, tasks=[part.task])
        other.network = NarrowNetwork(self.network, part.outputs)
        other.objective = self.objective.of_part(part)
        return other

    def outputs(self, inputs: Encoded) -> Array:
        """As the task's `answer` takes them."""
        pairs = predict.raw_outputs(self.network, self._loader(Examples(inputs)))
        return _gathered(self.objective.scored(raw, batch) for raw, batch in pairs)

    @torch.no_grad()
    def hidden(self, inputs: Encoded, layer: str) -> Array:
        batches = in_order(self._loader(Examples(inputs)), predict.batch_size(self.network))
        parts = (self.network.hidden(batch.inputs, layer) for batch in batches)
        return _gathered(part.reshape(len(part), -1).float() for part in parts)

    def outcomes(self, chunk: Chunk, weight: str | None) -> Iterator[Outcomes]:
        loader, network = self._loader(self.preprocessing.examples(chunk, weight)), self.network
        return predict.outcomes(network, self.objective, loader, bool(network.own_metrics))

    def own_metrics(self) -> list[Metric]:
        measures = self.network.own_metrics
        return [OwnMetrics(measures, self._device)] if measures else []

    def _loader(self, examples: Examples) -> Resident:
        feeds = self.preprocessing.feeds
        return Resident.of(examples, np.arange(len(examples)), feeds, self._device)


def _gathered(parts: Iterable[Tensor]) -> Array:
    return prefetch.collected([part] for part in parts)[0]
