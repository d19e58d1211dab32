"""The jobs that build a network: fit, and its preview."""

import dataclasses
import time
from typing import Any

import keras
import numpy as np
import torch

from hpcc_dl.errors import OptionError
from hpcc_dl.models.model import Member, Model, Provenance
from hpcc_dl.networks import build, description, keras_network
from hpcc_dl.networks.interface import LayerSummary, Network
from hpcc_dl.records.source import Records
from hpcc_dl.records.targets import Target
from hpcc_dl.training import calibration, devices, inference
from hpcc_dl.training.batches import Resident
from hpcc_dl.training.loop import Loop
from hpcc_dl.training.objectives import Objective, loss_name, works_on_logits
from hpcc_dl.training.preparation import Prepared, prepare
from hpcc_dl.training.progress import Listener
from hpcc_dl.training.settings import CLASSIFICATION_METRICS, REGRESSION_METRICS, FitOptions


def fit(
    network_text: str,
    data: Records,
    options: FitOptions,
    listener: Listener,
    validation: Records | None = None,
    start_from: Model | None = None,
    workunit: str = "",
) -> Model:
    device = devices.choose(options.device)
    blueprint = description.read(network_text)
    loss_name(options.loss)
    earlier = start_from.member if start_from else None
    if earlier and not blueprint.is_empty:
        _check_same_network(network_text, earlier)
    fitted = earlier.preprocessing if earlier else None
    prepared = prepare(data, validation, options, blueprint.outputs, fitted, blueprint.inputs)
    for warning in prepared.warnings:
        listener.warn(warning)
    feeds, target = prepared.preprocessing.feeds, prepared.preprocessing.target
    training, held_out = _sources(prepared, device)
    options = options.settled(len(training), is_validated=held_out is not None)
    _check_monitor(options.monitor, target)

    network: Network
    if earlier:
        network_text, described = earlier.description, earlier.network
        network = inference.restore(earlier, device)
    else:
        described = keras_network.configuration(_build(blueprint, prepared))
        keras.utils.set_random_seed(options.seed)
        network = keras_network.KerasNetwork(described, device, works_on_logits(target))
    if not network.parameters():
        raise OptionError("network: expected a layer with weights to train, received none.")

    objective = Objective(target, feeds, network.link, options.loss, device)
    loop = Loop(network, objective, target, training, held_out, options)
    validation_rows = len(held_out) if held_out else 0
    listener.note(
        f"Training a {target.task} model on {len(training):,} rows, with {validation_rows:,} for "
        f"validation, in batches of {options.batch_size:,}, on {devices.name(device)}; "
        f"ready in {time.perf_counter() - listener.started:.2f} s"
    )
    devices.keep_freed_memory()
    state = loop.start()
    while not loop.is_finished(state):
        loop.run_epoch(state, listener)
    kept_epoch = loop.finish(state)
    if _needs_calibrating(prepared, network, options):
        calibration.calibrate(network, objective, [training, *([held_out] if held_out else [])])

    weights = {name: weight.detach().cpu().numpy() for name, weight in network.state().items()}
    provenance = Provenance(
        options=dataclasses.asdict(options),
        history=[dataclasses.asdict(epoch) for epoch in state.history],
        layers=[dataclasses.asdict(layer) for layer in network.layers],
        kept_epoch=kept_epoch,
        training_rows=len(training),
        validation_rows=validation_rows,
        device=devices.name(device),
        optimisations=[f"data resident on {training.home}", *network.optimisations],
        warnings=prepared.warnings,
        layout=data.layout,
        workunit=workunit,
    )
    return Model([Member(network_text, described, prepared.preprocessing, weights)], provenance)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    prepared = prepare(data, None, FitOptions(), blueprint.outputs, inputs=blueprint.inputs)
    return keras_network.summary(_build(blueprint, prepared))


def _build(blueprint: description.Blueprint, prepared: Prepared) -> keras.Model:
    preprocessing = prepared.preprocessing
    if blueprint.is_empty:
        blueprint = build.choose(preprocessing.feeds, len(prepared.examples))
    return build.build(blueprint, preprocessing.feeds_by_group, preprocessing.target)


def _sources(prepared: Prepared, device: torch.device) -> tuple[Resident, Resident | None]:
    feeds = prepared.preprocessing.feeds
    whole = Resident.of(prepared.examples, feeds, device)
    if prepared.given_validation is not None:
        return whole, Resident.of(prepared.given_validation, feeds, device)
    training, held_out = (
        dataclasses.replace(whole, rows=np.flatnonzero(rows))
        for rows in (~prepared.held_out, prepared.held_out)
    )
    return training, held_out if len(held_out) else None


def _needs_calibrating(prepared: Prepared, network: Network, options: FitOptions) -> bool:
    classes = prepared.examples.targets
    if prepared.preprocessing.target.task != "binary" or classes is None:
        return False
    # Two sigmoids, or a loss of the user's choosing, do not give log-odds.
    has_two_sigmoids = network.link == "sigmoid" and network.layers[-1].shape != [1]
    return not options.loss and not has_two_sigmoids and calibration.has_rare_class(classes)


def _check_monitor(monitor: str, target: Target) -> None:
    possible = (
        "loss",
        *(CLASSIFICATION_METRICS if works_on_logits(target) else REGRESSION_METRICS),
    )
    if monitor not in possible:
        raise OptionError(
            f"monitor: expected one of {', '.join(possible)} for a {target.task} task, "
            f"received {monitor}."
        )


def _check_same_network(network_text: str, earlier: Member) -> None:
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
