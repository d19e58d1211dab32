"""Trains with Keras's own fit on TensorFlow, on one worker.

Only the steps go there. Batches, the schedule, validation and early stopping are the loop's, so
they mean what they do on torch.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.config import OPTIMIZER_OPTIONS, OPTIMIZERS, FitOptions
from hpcc_dl.data.sampler import Batches
from hpcc_dl.errors import OptionError
from hpcc_dl.models.model import Member
from hpcc_dl.networks import frameworks
from hpcc_dl.networks.interface import Inputs
from hpcc_dl.networks.tensorflow import process
from hpcc_dl.networks.tensorflow.remote import TensorFlowNetwork
from hpcc_dl.training.metrics import Sums
from hpcc_dl.training.replica import Replica

# A list of what works, so that an option which is added later is refused until it is seen to.
_HONOURED = {
    *("backend", "epochs", "batch_size", "optimizer", "seed", "schedule", "decay", "loss"),
    *("split", "split_by", "validation_share", "monitor", "patience", "minutes", "device"),
    *("class_weights", "threshold", "freeze", "augment", "bad_rows", "hold", "warmup", "power"),
    *OPTIMIZER_OPTIONS,
} - {"schedule_decay"}
_AS_IT_IS = {"workers": 1, "schedule_decay": 1.0, "precision": "float32", "weight_average": 0.0}
_KERAS_NAMES = {"beta1": "beta_1", "beta2": "beta_2"}


def is_wanted(options: FitOptions, earlier: Member | None) -> bool:
    """A model stays on its backend unless told otherwise. Refuses what TensorFlow cannot do."""
    if (options.backend or (earlier and earlier.framework)) != frameworks.TENSORFLOW:
        return False
    refused = [
        field.name.replace("_", " ")
        for field in dataclasses.fields(options)
        if field.name not in _HONOURED
        and getattr(options, field.name) not in (None, field.default, _AS_IT_IS.get(field.name))
    ]
    refused += [options.optimizer] if options.optimizer in ("adamw", "muon") else []
    if refused:
        raise OptionError(
            f"backend: tensorflow is Keras's own fit on one worker, and cannot honour "
            f"{', '.join(refused)}. Leave that out, or use backend := 'torch'."
        )
    process.check_installed()
    return True


class TensorFlowStep:
    """Stands in for `Step`, and hands Keras a whole span at a time."""

    def __init__(self, replica: Replica) -> None:
        assert isinstance(replica.network, TensorFlowNetwork)
        self._replica, self._network, options = replica, replica.network, replica.options
        settings = {
            _KERAS_NAMES.get(name, name): getattr(options, name)
            for name in OPTIMIZERS[options.optimizer]
            if name in _HONOURED
        }
        self._network.compile(options.optimizer, settings, options.loss)

    def run(self, span: range, batches: Batches) -> Sums:
        replica, schedule, rows = self._replica, self._replica.schedule, []

        def steps() -> Iterator[tuple[Inputs, Tensor, Tensor, float]]:
            for number in span:
                pending, _ = next(batches)
                assert pending is not None  # one worker has all the rows
                batch = pending.made()
                expected = replica.objective.expected(batch)
                weights = torch.ones(len(expected)) if batch.weights is None else batch.weights
                yield batch.inputs, expected, weights, schedule.rate(number)
                rows.append(len(expected))
                replica.listener.step(number + 1, schedule.steps)

        position = [replica.options.seed, replica.state.epoch, replica.state.totals.steps]
        self._network.reseed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        loss, hits, weight = self._network.fit_steps(steps())
        return Sums(loss, hits, weight, sum(rows))
