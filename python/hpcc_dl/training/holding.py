"""Chooses how a worker holds its rows while it trains."""

import dataclasses
from dataclasses import dataclass

import torch

from hpcc_dl.records.encoding import encode_all
from hpcc_dl.records.preprocessing import Preprocessing
from hpcc_dl.records.source import Chunk, Records
from hpcc_dl.training.batches import Resident, Source
from hpcc_dl.training.settings import FitOptions
from hpcc_dl.training.survey import Share, ordinals_of
from hpcc_dl.training.team import Team


@dataclass(frozen=True)
class Held:
    training: Source
    validation: Source
    choice: str  # how they are held and why, in words for the user


def receive(data: Records, options: FitOptions) -> list[Chunk]:
    """Takes in a worker's rows, which may be none."""
    return sorted(filter(len, data.chunks), key=lambda chunk: chunk.ordinals[0])


def hold(
    preprocessing: Preprocessing,
    share: Share,
    options: FitOptions,
    device: torch.device,
    team: Team,
) -> Held:
    """Every worker calls this together. It may empty the share's list of chunks."""
    ordinals = ordinals_of(share.chunks)
    examples = encode_all(preprocessing, share.chunks, share.selection)
    if examples.weights is not None:
        examples = dataclasses.replace(examples, weights=examples.weights / share.mean_weight)
    whole = Resident.of(examples, ordinals, preprocessing.feeds, device)
    training, validation = whole.only(~share.held_out), whole.only(share.held_out)
    return Held(training, validation, f"data resident on {whole.home}")
