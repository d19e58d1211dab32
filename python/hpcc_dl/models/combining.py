"""Makes one model of several: an ensemble of their networks, or the mean of their weights."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hpcc_dl.errors import ModelError, listing
from hpcc_dl.models.model import Member, Model, Provenance
from hpcc_dl.records.columns import NUMERIC, Array
from hpcc_dl.tasks.targets import Classes, Labels, Reconstruction, Target, Values

_TASKS = {Classes: "one class a row", Labels: "several labels a row", Values: "numbers"}


def ensemble(models: Sequence[Model], workunit: str = "") -> Model:
    """A model that answers with the mean of its members' answers."""
    _check_count(models)
    for number, model in enumerate(models, 1):
        if isinstance(target_of(model), Reconstruction):
            raise ModelError(
                f"Model {number} cannot join an ensemble: it reconstructs its inputs, on a scale "
                "of its own."
            )
        for earlier, other in enumerate(models[: number - 1], 1):
            if why := _why_not_together(other, model):
                raise ModelError(f"Model {number} cannot join model {earlier}: {why}")
    members = [member for model in models for member in model.members]
    return Model(members, dataclasses.replace(_provenance(models, workunit), layers=[]))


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
    return Model([dataclasses.replace(first, weights=weights)], _provenance(models, workunit))


def target_of(model: Model) -> Target:
    """What the whole model predicts: the first member's target, with every member's classes."""
    first, *others = targets = [member.preprocessing.target for member in model.members]
    if not others or not isinstance(first, Classes | Labels):
        return first
    labels = list(dict.fromkeys(label for target in targets for label in _labels(target)))
    if isinstance(first, Labels):
        return dataclasses.replace(first, labels=labels)
    weights: dict[str, list[float]] = {label: [] for label in labels}
    for target in targets:
        assert isinstance(target, Classes)
        for label, weight in zip(target.labels, target.weights, strict=True):
            weights[label].append(weight)
    means = [float(np.mean(own)) for own in weights.values()]
    return dataclasses.replace(first, labels=labels, weights=means)


class Blend:
    """Turns the outputs of a model's members into the model's own."""

    def __init__(self, model: Model) -> None:
        self._target = target_of(model)
        self._own = [member.preprocessing.target for member in model.members]

    def __call__(self, outputs: Sequence[Array]) -> Array:
        target = self._target
        if len(outputs) == 1:
            return outputs[0]
        if isinstance(target, Values):
            values = [
                own.restore(part)
                for own, part in zip(self._own, outputs, strict=True)
                if isinstance(own, Values)
            ]
            return (np.mean(values, axis=0) - target.means) / target.deviations
        sums = np.zeros((len(outputs[0]), target.width), np.float32)
        for places, part in zip(self._places, outputs, strict=True):
            sums[:, places] += part
        # A member has no say on a class that it never saw. Or a new class, known to one member of
        # five, could never win.
        means = sums / np.bincount(np.concatenate(self._places)).astype(np.float32)
        return means / means.sum(axis=1, keepdims=True) if isinstance(target, Classes) else means

    @cached_property
    def _places(self) -> list[Array]:
        place = {label: index for index, label in enumerate(_labels(self._target))}
        return [np.array([place[label] for label in _labels(own)]) for own in self._own]


def _check_count(models: Sequence[Model]) -> None:
    if len(models) < 2:
        raise ModelError(f"Expected two models or more to combine, received {len(models)}.")


def _why_not_together(first: Model, second: Model) -> str | None:
    ours, theirs = target_of(first), target_of(second)
    if type(ours) is not type(theirs):
        return f"it predicts {_TASKS[type(theirs)]}, and not {_TASKS[type(ours)]}."
    if _names(ours) != _names(theirs):
        return f'it predicts "{_names(theirs)}", and not "{_names(ours)}".'
    by_place = any(isinstance(t, Labels) and t.are_flags for t in (ours, theirs))
    if (by_place or isinstance(ours, Values)) and ours.width != theirs.width:
        return f"it has {theirs.width} outputs, and not {ours.width}."
    if by_place and _labels(ours) != _labels(theirs):
        return f"its labels are {listing(_labels(theirs))}, and not {listing(_labels(ours))}."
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
    if _names(own.target) != _names(other.target) or _scale(own.target) != _scale(other.target):
        return "its target has other fields, classes or scaling."
    if (own.features, own.groups) != (other.features, other.groups):
        pairs = [(own.features, other.features), (other.features, own.features)]
        differing = sorted({f.name for some, rest in pairs for f in some if f not in rest})
        return f"it reads other fields, or scales or numbers them otherwise: {listing(differing)}."
    return None


def _architecture(member: Member) -> object:
    shapes = {name: weight.shape for name, weight in member.weights.items()}
    return member.framework, member.description, shapes


def _scale(target: Target) -> object:
    return (target.means, target.deviations) if isinstance(target, Values) else _labels(target)


def _labels(target: Target) -> list[str]:
    return target.labels if isinstance(target, Classes | Labels) else []


def _names(target: Target) -> str:
    return ", ".join(field.name.lower() for field in target.fields)


def _kinds(model: Model) -> dict[str, str]:
    """The kind of type that each field must have. A boolean will do for a number."""
    read = [member.preprocessing for member in model.members]
    features = [f for own in read for f in own.features if f.role != "date"]
    kinds = {f.name: f.kind for f in features} | {f.name: f.kind for f in read[0].target.fields}
    return {name.lower(): "number" if kind in NUMERIC else kind for name, kind in kinds.items()}


def _mean(weights: list[Array]) -> Array:
    first = weights[0]
    if first.dtype.kind != "f":  # a count, or a random generator's state
        return first
    return np.asarray(np.mean(weights, axis=0, dtype=np.float64), first.dtype)


def _provenance(models: Sequence[Model], workunit: str) -> Provenance:
    """The first model's, without the figures that were measured on it alone."""
    return dataclasses.replace(
        models[0].provenance,
        history=[],
        kept_epoch=0,
        leaderboard=[],
        warnings=list(dict.fromkeys(w for model in models for w in model.provenance.warnings)),
        workunit=workunit,
    )
