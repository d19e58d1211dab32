"""Makes one model of several: an ensemble of their networks, or the mean of their weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcc_dl.errors import ModelError, listing
from hpcc_dl.models.model import PREDICTION, Member, Model, made_now, version_of, with_provenance
from hpcc_dl.records.columns import NUMERIC, Array
from hpcc_dl.tasks.base import Task

_UNMEASURED = (
    "its weights are an average, whose errors were never measured. Use model.ensemble, or train it "
    "further with startFrom."
)


def ensemble(models: Sequence[Model], workunit: str = "") -> Model:
    """A model that answers with the mean of its members' answers."""
    _check_count(models)
    for number, model in enumerate(models, 1):
        if why := task_of(model).why_no_ensemble:
            raise ModelError(f"Model {number} cannot join an ensemble: {why}")
        for earlier, other in enumerate(models[: number - 1], 1):
            if why := _why_not_together(other, model):
                raise ModelError(f"Model {number} cannot join model {earlier}: {why}")
    members = [member for model in models for member in model.members]
    _check_classes_meet([member.preprocessing.task for member in members])
    return with_provenance(_made_of(models, members, workunit), layers=[])


def average(models: Sequence[Model], workunit: str = "") -> Model:
    """A model of one network, whose weights are the mean of theirs."""
    _check_count(models)
    for number, model in enumerate(models, 1):
        if len(model.members) > 1:
            raise ModelError(f"Model {number} is an ensemble, whose weights cannot be averaged.")
        if why := _why_not_averaged(models[0], model):
            raise ModelError(
                f"Model {number}'s weights cannot be averaged with model 1's: {why} Train each "
                "with startFrom the same model, or use model.ensemble."
            )
    first = models[0].member
    weights = {
        name: _mean([model.member.weights[name] for model in models]) for name in first.weights
    }
    task = first.preprocessing.task.of_mean_weights(list(map(task_of, models)))
    member = dataclasses.replace(
        first,
        preprocessing=dataclasses.replace(first.preprocessing, tasks=[task]),
        weights=weights,
        intervals={"why_not": _UNMEASURED},
    )
    mean = _made_of(models, [member], workunit)
    of_fields = [summary for summary in mean.summaries if summary["field"] != PREDICTION]
    return dataclasses.replace(mean, summaries=of_fields)


def task_of(model: Model) -> Task:
    """What the whole model predicts: the first member's task, with every member's classes."""
    tasks = [member.preprocessing.task for member in model.members]
    return tasks[0].joined(tasks) if len(tasks) > 1 else tasks[0]


def _check_count(models: Sequence[Model]) -> None:
    if len(models) < 2:
        raise ModelError(f"Expected two models or more to combine, received {len(models)}.")


def _check_classes_meet(tasks: list[Task]) -> None:
    """A softmax picks one of its own classes for any row, so only shared ones can settle a row."""
    if tasks[0].activation != "softmax":
        return
    linked, *apart = tasks
    while apart:
        unions = [linked.joined([linked, task]) for task in apart]
        sharing = [n for n, task in enumerate(apart) if unions[n].width < linked.width + task.width]
        if not sharing:
            raise ModelError(
                "Expected models that share a class, but none knows both one of "
                f"{listing(linked.classes)} and one of {listing(apart[0].classes)}, so nothing "
                "could choose between those. Add a model that was trained on rows of both."
            )
        linked = unions[sharing[0]]
        del apart[sharing[0]]


def _why_not_together(first: Model, second: Model) -> str | None:
    ours, theirs = task_of(first), task_of(second)
    if ours.predicts != theirs.predicts:
        return f"it predicts {theirs.predicts}, and not {ours.predicts}."
    if _names(ours) != _names(theirs):
        return f'it predicts "{_names(theirs)}", and not "{_names(ours)}".'
    if why := ours.why_not_with(theirs):
        return why
    kinds = _kinds(first)
    for name, kind in _kinds(second).items():
        if kinds.get(name, kind) != kind:
            return f'it reads the field "{name}" as a {kind}, and not as a {kinds[name]}.'
    return None


def _why_not_averaged(first: Model, second: Model) -> str | None:
    ours, theirs = first.member, second.member
    if _architecture(ours) != _architecture(theirs):
        return "its network is another."
    if first.provenance.origin != second.provenance.origin:
        return (
            f"it started from {second.provenance.origin or 'other weights'}, and not from "
            f"{first.provenance.origin or 'the same'}, so its units mean other things."
        )
    own, other = ours.preprocessing, theirs.preprocessing
    if _names(own.task) != _names(other.task) or own.task.scale != other.task.scale:
        return "its target has other fields, classes or scaling."
    if (own.features, own.groups) != (other.features, other.groups):
        pairs = [(own.features, other.features), (other.features, own.features)]
        differing = sorted({f.name for some, rest in pairs for f in some if f not in rest})
        return f"it reads other fields, or scales or numbers them otherwise: {listing(differing)}."
    if own.pairing != other.pairing:
        return "it compares the sides of its pairs otherwise."
    return None


def _architecture(member: Member) -> object:
    shapes = {name: weight.shape for name, weight in member.weights.items()}
    return member.framework, member.description, shapes


def _names(task: Task) -> str:
    return ", ".join(field.name.lower() for field in task.fields)


def _kinds(model: Model) -> dict[str, str]:
    """The kind of type that each field must have. A boolean will do for a number."""
    read = [member.preprocessing for member in model.members]
    features = [f for own in read for f in own.features if f.role != "date"]
    kinds = {f.name: f.kind for f in features} | {f.name: f.kind for f in read[0].task.fields}
    return {name.lower(): "number" if kind in NUMERIC else kind for name, kind in kinds.items()}


def _mean(weights: list[Array]) -> Array:
    first = weights[0]
    if first.dtype.kind != "f":  # a count, or a random generator's state
        return first
    return np.asarray(np.mean(weights, axis=0, dtype=np.float64), first.dtype)


def _made_of(models: Sequence[Model], members: list[Member], workunit: str) -> Model:
    """It has the first model's provenance, without the figures that were measured on that alone."""
    first = models[0].provenance
    has_same_rows = all(model.provenance.fingerprint == first.fingerprint for model in models)
    return made_now(
        Model(members, first, _summaries(models) if has_same_rows else []),
        history=[],
        kept_epoch=0,
        leaderboard=[],
        warnings=list(dict.fromkeys(w for model in models for w in model.provenance.warnings)),
        workunit=workunit,
        parents=list(map(version_of, models)),
        rows=first.rows if has_same_rows else 0,
        fingerprint=first.fingerprint if has_same_rows else "",
    )


def _summaries(models: Sequence[Model]) -> list[dict[str, Any]]:
    """The first model's predictions, and each field as the first model that has it read it."""
    if not all(model.summaries for model in models):
        return []
    found = list(models[0].summaries)
    for model in models[1:]:
        known = {PREDICTION, *(summary["field"] for summary in found)}
        found += [summary for summary in model.summaries if summary["field"] not in known]
    return found
