"""Starts training from a trained model, and leaves chosen layers as they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError, listing
from hpcc_dl.inference import predict
from hpcc_dl.models.model import Member
from hpcc_dl.networks import description, frameworks, growth, keras_json
from hpcc_dl.networks.frameworks import Built
from hpcc_dl.networks.interface import Network, position_of
from hpcc_dl.options import items
from hpcc_dl.preprocessing import extending
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array
from hpcc_dl.tasks.base import Task


def restore(
    earlier: Member, preprocessing: Preprocessing, device: torch.device, options: FitOptions
) -> Built:
    """The earlier network with its weights, enlarged for any new categories and classes."""
    framework, stored, weights = earlier.framework, earlier.network, earlier.weights
    before, task = earlier.preprocessing.task, preprocessing.task
    if origins := extending.origins(earlier.preprocessing, preprocessing):
        stored, weights = growth.with_codes(stored, weights, origins)
    if task.width == before.width:
        member = replace(earlier, network=stored, preprocessing=preprocessing, weights=weights)
        return Built(framework, stored, predict.restore(member, device))
    if framework == "keras":
        stored = growth.with_outputs(stored, task.width, task.activation)
    network = frameworks.restore(framework, stored, preprocessing, device)
    if _positions(network, options.freeze) & network.head_positions:
        raise OptionError("freeze: the last layer has new classes to learn, so leave it out.")
    shapes = {name: tuple(weight.shape) for name, weight in network.state().items()}
    widened = _widened(weights, shapes, before)
    predict.assign(network, {name: torch.tensor(weight) for name, weight in widened.items()})
    return Built(framework, stored, network)


def freeze(network: Network, wanted: str) -> None:
    """Applies the option `freeze`."""
    if positions := _positions(network, wanted):
        network.freeze(positions)
        if not network.parameters():
            raise OptionError(
                f'freeze: expected a layer to be left to train, but "{wanted}" is all.'
            )


def check_same_network(network_text: str, earlier: Member) -> None:
    def essence(text: str) -> Any:
        blueprint = description.read(text)
        body = blueprint.body  # which this Keras writes anew, in case another wrote either text
        return blueprint if body is None else keras_json.essence(body.to_json())

    if essence(network_text) != essence(earlier.description):
        raise OptionError(
            "network: expected the one that the starting model was trained with, or model.init() "
            "to stand for it, received another."
        )


def _widened(
    weights: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]], before: Task
) -> dict[str, Array]:
    """Starts a new class at the mean of the old ones, so that it changes no prediction yet."""
    refusal = OptionError(
        "startFrom: new classes need a network whose last layer is a linear one, with an output "
        "for each class. Train a new model."
    )
    changed = [name for name, weight in weights.items() if weight.shape != shapes.get(name)]
    if not changed or weights.keys() != shapes.keys():
        raise refusal
    widened = dict(weights)
    for name in changed:
        weight, shape = weights[name], shapes[name]
        axes = [axis for axis, size in enumerate(weight.shape) if (size,) != shape[axis : axis + 1]]
        if len(axes) != 1 or weight.shape[axes[0]] not in (1, before.width):
            raise refusal
        old = list(np.moveaxis(weight, axes[0], 0))
        if len(old) < before.width:  # a lone logit is the second class's, against 0 for the first
            old.insert(0, np.zeros_like(old[0]))
        new = [np.mean(old, axis=0)] * (shape[axes[0]] - len(old))
        widened[name] = np.stack(old + new, axes[0])
    return widened


def _positions(network: Network, wanted: str) -> set[int]:
    positions: set[int] = set()
    for name in items(wanted):
        if name.lower() == "body":
            positions |= {layer.position for layer in network.layers} - network.head_positions
            continue
        layer = network.layers[position_of(network.layers, name, "freeze") - 1]
        if not layer.parameters:
            weighted = (f"{one.position} ({one.name})" for one in network.layers if one.parameters)
            raise OptionError(
                f"freeze: layer {layer.position} ({layer.name}) has no weights. "
                f"Expected any of: {listing(weighted)}."
            )
        positions.add(layer.position)
    return positions
