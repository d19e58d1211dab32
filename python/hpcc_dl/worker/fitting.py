"""The jobs that build a network: fit, and its preview."""

import dataclasses
import time

import torch

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.models.model import Member, Model, Provenance
from hpcc_dl.networks import build, description, frameworks, keras_network
from hpcc_dl.networks.interface import LayerSummary
from hpcc_dl.records.source import Records
from hpcc_dl.records.targets import Target, works_on_logits
from hpcc_dl.training import calibration, carrying_on, devices, holding
from hpcc_dl.training.loop import Loop
from hpcc_dl.training.objectives import loss_name, objective_of
from hpcc_dl.training.preparation import check_same_target
from hpcc_dl.training.progress import Listener
from hpcc_dl.training.settings import CLASSIFICATION_METRICS, REGRESSION_METRICS, FitOptions
from hpcc_dl.training.survey import Survey, survey, validation_share
from hpcc_dl.training.team import ALONE


def fit(
    network_text: str,
    data: Records,
    options: FitOptions,
    listener: Listener,
    validation: Records | None = None,
    start_from: Model | None = None,
    workunit: str = "",
) -> Model:
    team = ALONE
    device = devices.choose(options.device)
    blueprint = description.read(network_text)
    loss_name(options.loss)
    earlier = start_from.member if start_from else None
    if earlier and not blueprint.is_empty:
        carrying_on.check_same_network(network_text, earlier)
    if validation is not None and (options.split or options.validation_share is not None):
        raise OptionError("split and validation share do not apply when validation rows are given.")
    splitting = options if validation is None else dataclasses.replace(options, validation_share=0)
    chunks = holding.receive(data, options)
    fitted = earlier.preprocessing if earlier else None
    found = survey(chunks, data.selection, splitting, blueprint, fitted, team)
    for warning in found.warnings:
        listener.warn(warning)
    preprocessing, target = found.preprocessing, found.preprocessing.target
    held = holding.hold(preprocessing, found.share(chunks, data.selection), options, device, team)
    training, held_out = held.training, held.validation
    if validation is not None:
        check_same_target(target, validation.selection)
        try:
            given = holding.receive(validation, options)
            share = validation_share(given, validation.selection, team)
            held_out = holding.hold(preprocessing, share, options, device, team).validation
        except DataError as error:
            raise DataError(f"In the validation rows: {error}") from error
    options = options.settled(len(training), is_validated=len(held_out) > 0)
    _check_monitor(options.monitor, target)

    if earlier:
        network_text = earlier.description
        built = carrying_on.carry_on(earlier, preprocessing, device, options.seed)
    else:
        built = frameworks.start(_chosen(blueprint, found), preprocessing, device, options.seed)
    network = built.network
    carrying_on.freeze(network, options.freeze)
    if not network.parameters():
        raise OptionError("network: expected a layer with weights to train, received none.")

    objective = objective_of(network, preprocessing, options.loss, device)
    loop = Loop(network, objective, target, training, held_out or None, options)
    listener.note(
        f"Training a {target.task} model on {len(training):,} rows, with {len(held_out):,} for "
        f"validation, in batches of {options.batch_size:,}, on {devices.name(device)}; "
        f"ready in {time.perf_counter() - listener.started:.2f} s"
    )
    devices.keep_freed_memory()
    state = loop.start()
    while not loop.is_finished(state):
        loop.run_epoch(state, listener)
    kept_epoch = loop.finish(state)
    has_two_sigmoids = network.link == "sigmoid" and network.layers[-1].shape != [1]
    # Two sigmoids, or a loss of the user's choosing, do not give log-odds.
    gives_log_odds = not (options.loss or network.own_loss or has_two_sigmoids)
    if found.has_rare_class and gives_log_odds:
        calibration.calibrate(network, objective, [training, held_out])

    weights = {name: weight.detach().cpu().numpy() for name, weight in network.state().items()}
    provenance = Provenance(
        options=dataclasses.asdict(options),
        history=[dataclasses.asdict(epoch) for epoch in state.history],
        layers=[dataclasses.asdict(layer) for layer in network.layers],
        kept_epoch=kept_epoch,
        training_rows=len(training),
        validation_rows=len(held_out),
        device=devices.name(device),
        optimisations=[held.choice, *network.optimisations],
        warnings=found.warnings,
        layout=data.layout,
        workunit=workunit,
    )
    member = Member(network_text, built.stored, preprocessing, weights, built.framework)
    return Model([member], provenance)


def preview(network_text: str, data: Records | None) -> list[LayerSummary]:
    """The layers that `fit` would build. A network that states its own sizes needs no data."""
    blueprint = description.read(network_text)
    if data is None:
        return keras_network.summary(build.alone(blueprint))
    options = FitOptions()
    found = survey(holding.receive(data, options), data.selection, options, blueprint, None, ALONE)
    built = frameworks.start(_chosen(blueprint, found), found.preprocessing, torch.device("cpu"), 0)
    return built.network.layers


def _chosen(blueprint: description.Blueprint, found: Survey) -> description.Blueprint:
    return build.choose(found.preprocessing.feeds, found.rows) if blueprint.is_empty else blueprint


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
