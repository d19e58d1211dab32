"""Checks that the weights of a file are those that a network has."""

from collections.abc import Mapping

import numpy as np

from hpcc_dl.errors import ModelError, did_you_mean, listing
from hpcc_dl.networks.interface import Network
from hpcc_dl.records.columns import Array


def checked(weights: Mapping[str, Array], network: Network) -> dict[str, Array]:
    """The weights in the network's own types. An error names each that does not fit."""
    wanted = {name: live.detach().numpy() for name, live in network.state().items()}
    spare = [name for name in weights if name not in wanted]
    faults = []
    if absent := [name for name in wanted if name not in weights]:
        faults.append(f"It lacks {listing(absent)}. {did_you_mean(absent[0], spare)}".strip())
    if spare:
        faults.append(f"The network has no {listing(spare)}.")
    for name in filter(weights.__contains__, wanted):
        if (shape := list(weights[name].shape)) != (own := list(wanted[name].shape)):
            faults.append(f"{name}: expected the shape {own}, received {shape}.")
        elif np.isnan(weights[name]).any():
            faults.append(f"{name}: expected numbers, received NaN.")
    if faults:
        raise ModelError(f"Its weights do not fit the network. {' '.join(faults[:10])}")
    return {name: np.array(weights[name], own.dtype, order="C") for name, own in wanted.items()}
