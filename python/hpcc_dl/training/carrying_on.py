"""Starts training from a trained model."""

from typing import Any

import torch

from hpcc_dl.errors import OptionError, listing
from hpcc_dl.models.model import Member
from hpcc_dl.networks import description, keras_network
from hpcc_dl.networks.frameworks import Built
from hpcc_dl.networks.interface import Network
from hpcc_dl.networks.naming import position_of
from hpcc_dl.options import items
from hpcc_dl.records.preprocessing import Preprocessing
from hpcc_dl.training import inference


def carry_on(
    earlier: Member, preprocessing: Preprocessing, device: torch.device, seed: int
) -> Built:
    """The earlier network with its weights, fitted to the new preprocessing."""
    return Built(earlier.framework, earlier.network, inference.restore(earlier, device))


def freeze(network: Network, wanted: str) -> None:
    """Applies the option `freeze`."""
    if not wanted:
        return
    positions: set[int] = set()
    for name in items(wanted):
        if name.lower() == "body":
            positions |= {layer.position for layer in network.layers} - _head_positions(network)
            continue
        layer = network.layers[position_of(network.layers, name, "freeze") - 1]
        if not layer.parameters:
            weighted = (f"{one.position} ({one.name})" for one in network.layers if one.parameters)
            raise OptionError(
                f"freeze: layer {layer.position} ({layer.name}) has no weights. "
                f"Expected any of: {listing(weighted)}."
            )
        positions.add(layer.position)
    network.freeze(positions)
    if not network.parameters():
        raise OptionError(f'freeze: expected a layer to be left to train, but "{wanted}" is all.')


def check_same_network(network_text: str, earlier: Member) -> None:
    def essence(text: str) -> Any:
        blueprint = description.read(text)
        if blueprint.body is None:
            return blueprint
        # Keras's automatic names differ from one build of a network to the next.
        return [(layer.kind, layer.shape) for layer in keras_network.summary(blueprint.body)]

    if essence(network_text) != essence(earlier.description):
        raise OptionError(
            "network: expected the one that the starting model was trained with, or model.init() "
            "to stand for it, received another."
        )


def _head_positions(network: Network) -> set[int]:
    if isinstance(network, keras_network.KerasNetwork):
        return network.head_positions
    return set([layer.position for layer in network.layers if layer.parameters][-1:])
