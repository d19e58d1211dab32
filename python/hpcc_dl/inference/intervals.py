"""Calibrates intervals on the validation rows, and adds them to scored rows.

`tasks.conformal` has the arithmetic.
"""

from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpcc_dl.communicator import Communicator
from hpcc_dl.data import pooling, prefetch
from hpcc_dl.data.loader import Batch, Loader, widen
from hpcc_dl.errors import OptionError, listing
from hpcc_dl.inference import predict
from hpcc_dl.inference.member import Encoded
from hpcc_dl.inference.narrowing import NarrowLoader, NarrowNetwork
from hpcc_dl.inference.objective import Objective
from hpcc_dl.inference.scorer import Scored, Scorer
from hpcc_dl.networks.interface import Network
from hpcc_dl.options import quoted
from hpcc_dl.preprocessing.encoders.base import Feed
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array
from hpcc_dl.records.problems import Problems
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.conformal import Fields, HeldOut, Stored, of_target

_MOST_ROWS, _MOST_OUTPUTS, _MOST_COLUMNS = 20_000, 2**22, 128
_KINDS = ("numbers", "ids", "flags")  # of the feeds that a width can follow
_NO_ROWS = (
    "it was trained with no validation rows to calibrate them on. Train it with a validationShare "
    "above 0, or give it validation rows."
)
_SEEN_BEFORE: Stored = {
    "why_not": "the model that it started from was trained on its validation rows. Give it other "
    "rows to validate on."
}
_NOT_TRAINED_HERE = (
    "it was imported, or trained by a release that had none. Train it again, with validation rows."
)


def calibrate(
    network: Network,
    objective: Objective,
    feeds: Mapping[str, Feed],
    validation: Loader,
    comm: Communicator,
) -> Stored:
    """What a model stores for its intervals. Every worker calls this together."""
    each = {}
    for part in objective.task.parts:
        head, aim = NarrowNetwork(network, part.outputs), objective.of_part(part)
        each[part.name] = calibrate(head, aim, feeds, NarrowLoader(validation, part), comm)
    if (conformal := objective.task.conformal()) is None:
        return {"targets": each} if each else {}
    most = min(_MOST_ROWS, _MOST_OUTPUTS // objective.task.width)
    share = most / max(1, sum(comm.all_gather(len(validation))))
    own = _measured(network, objective, feeds, validation, share)
    messages = comm.gather(serialization.of_arrays(own) if own else b"")
    stored: Stored = {"why_not": _NO_ROWS}
    if parts := [serialization.arrays_in(message)[0] for message in messages if message]:
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(rows.pop("ordinals"))
        if len(order := order[rows["weights"][order] > 0]):
            rows = {name: values[order] for name, values in rows.items()}
            fields = Fields(rows.pop("fields"), _are_codes(feeds))
            stored = conformal.fit(HeldOut(fields, **rows))
    return dict(pooling.of_first(stored, comm))


def unflattered(task: Task, is_known: bool, *measured: Stored) -> Stored:
    """After a warm start. `measured` are the arguments of `Conformal.unflattered`."""
    each = {}
    for part in task.parts:
        own = (stored.get("targets", {}).get(part.name, {}) for stored in measured)
        each[part.name] = unflattered(part.task, is_known, *own)
    if (conformal := task.conformal()) is None:
        return {"targets": each} if each else {}
    if all("rows" in stored for stored in measured):
        return conformal.unflattered(*measured)
    return _SEEN_BEFORE if is_known else measured[0]


class Intervals:
    """Scores rows with an interval each. Making it checks that the model can give them."""

    def __init__(self, scorer: Scorer, coverage: float) -> None:
        if names := listing(part.name for part in scorer.task.parts):
            raise OptionError(f"interval: each target has its own. Pass target, as one of {names}.")
        if (conformal := scorer.task.conformal()) is None:
            raise OptionError(
                "interval: expected a model that predicts numbers or one class a row, received a "
                f"{scorer.task.name} model."
            )
        self._scorer, self._coverage, self._conformal = scorer, coverage, conformal
        self._stored = [member.intervals for member in scorer.members]
        if scorer.is_narrowed:
            part = scorer.whole.task.part(quoted(scorer.task.fields[0].name))
            self._stored = [of_target(stored, part.name, part.outputs) for stored in self._stored]
        for number, stored in enumerate(self._stored, 1):
            if why := stored.get("why_not") if stored else _NOT_TRAINED_HERE:
                whose = f"the ensemble's member {number}" if len(self._stored) > 1 else "the model"
                raise OptionError(f"interval: {whose} has none, since {why}")
            self._conformal.tail(stored, coverage)

    def score(
        self, chunk: Chunk, keep_bad_rows: bool = False, has_defaults: bool = False
    ) -> tuple[Scored, dict[str, Any]]:
        """Also gives the fields to add, each with a value for each row."""
        scorer, problems = self._scorer, Problems(chunk.ordinals, keep_bad_rows)
        encoded = scorer.encode_known(chunk, problems, has_defaults)
        scored = (
            scorer.answer(scorer.outputs(encoded), problems) if len(chunk) else scorer.score(chunk)
        )
        fields = [
            _fields(member.preprocessing.feeds, inputs, len(chunk))
            for member, inputs in zip(scorer.members, encoded, strict=True)
        ]
        outputs = np.nan_to_num(scored.answers.outputs, posinf=0, neginf=0)  # a bad row's
        members = list(zip(self._stored, fields, strict=True))
        return scored, self._conformal.apply(members, outputs, self._coverage)


@torch.no_grad()
def _measured(
    network: Network, objective: Objective, feeds: Mapping[str, Feed], rows: Loader, share: float
) -> dict[str, Array]:
    """That share of this worker's rows, drawn by their ordinals, with what the network says."""
    if not len(positions := predict.drawn(rows, share, stream=1)):
        return {}

    def kept(raw: Tensor, batch: Batch) -> list[Tensor]:
        (own,) = predict.outcomes_of([(raw, batch)], objective)
        fields = _side_by_side((batch.inputs[n] for n in _followed(feeds)), len(raw))
        return list(map(torch.tensor, (fields, own.outputs, own.targets, own.weights)))

    found = prefetch.collected(starmap(kept, predict.raw_outputs_at(network, rows, positions)))
    names = "ordinals", "fields", "outputs", "targets", "weights"
    return dict(zip(names, [rows.ordinals[positions], *found], strict=True))


def _followed(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    return {name: feed for kind in _KINDS for name, feed in feeds.items() if feed.kind == kind}


def _are_codes(feeds: Mapping[str, Feed]) -> list[bool]:
    followed = _followed(feeds).values()
    return [f.is_embedded for f in followed for _ in range(f.network_shape[0])][:_MOST_COLUMNS]


def _side_by_side(inputs: Iterable[Tensor], rows: int) -> Array:
    parts = [values[:, :_MOST_COLUMNS].float().cpu() for values in inputs]
    return torch.cat([torch.zeros(rows, 0), *parts], 1)[:, :_MOST_COLUMNS].numpy()


def _fields(feeds: Mapping[str, Feed], encoded: Encoded, rows: int) -> Fields:
    inputs = (widen(torch.tensor(encoded[name]), feed) for name, feed in _followed(feeds).items())
    return Fields(_side_by_side(inputs, rows), _are_codes(feeds))
