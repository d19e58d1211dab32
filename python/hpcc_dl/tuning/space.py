"""A search's space, and the network and options that a point in it stands for."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpcc_dl.config import OPTIMIZER_OPTIONS, OPTIMIZERS, FitOptions
from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.networks import description, tabular
from hpcc_dl.options import COUNT, SHARE, Rule, items

Point = dict[str, Any]

_RULES: dict[str, Rule] = {f.name: f.metadata["rule"] for f in dataclasses.fields(FitOptions)}
# The others decide how rows are split, encoded or held, which is done once for all trials.
_OPTIONS = {
    *("epochs", "batch_size", "optimizer", "schedule", "decay", "augment", *OPTIMIZER_OPTIONS),
    *("weight_decay", "clip_norm", "warmup", "label_smoothing", "weight_average"),
}
_ARGUMENTS = {"hidden", "filters", "members", "activation", "dropout"}  # of a ready-made network
_DEFAULT_NETWORK = json.dumps({"format": 1, "layers": [{"type": "mlp", "hidden": [128]}]})
_TABULAR = json.dumps({"format": 1, "layers": [{"type": "tabular"}]})


@dataclass(frozen=True)
class Dimension:
    """Either some choices, as text, or a range of numbers."""

    name: str
    choices: Sequence[str] | None = None
    low: float = 0.0
    high: float = 0.0
    logarithmic: bool = False

    @property
    def rule(self) -> Rule | None:
        """None for those whose values are not single numbers or options."""
        return {"dropout": SHARE, "members": COUNT}.get(self.name) or _RULES.get(self.name)


@dataclass(frozen=True)
class Space:
    dimensions: list[Dimension]
    network: str  # whose arguments the dimensions replace
    options: FitOptions

    @classmethod
    def of(cls, given: Sequence[Mapping[str, Any]], network: str, options: FitOptions) -> "Space":
        """Refuses a space with a value that could never be tried. An empty one is for tables."""
        blueprint = description.read(network)
        if not given:
            if not (blueprint.is_empty or blueprint.has("members")):
                raise OptionError(
                    "space: expected a choice or a range to search, received none. Only "
                    "model.tabular has a space of its own."
                )
            given = [one for one in tabular.SPACE if getattr(options, one["name"], None) is None]
            return cls.of(given, _TABULAR if blueprint.is_empty else network, options)
        dimensions = [_dimension(one) for one in given]
        names = [dimension.name for dimension in dimensions]
        for name in {name for name in names if names.count(name) > 1}:
            raise OptionError(f'space: expected "{name}" once, received it twice.')
        has_network = not blueprint.is_empty
        if "network" in names and has_network:
            raise OptionError("space: expected a network or a choice of networks, received both.")
        if not has_network and _ARGUMENTS.intersection(names):
            network = _TABULAR if "members" in names else _DEFAULT_NETWORK
        space = cls(dimensions, network, options)
        space._check()
        return space

    @property
    def networks(self) -> Sequence[str]:
        return self._choices("network") or [self.network]

    @property
    def grid_size(self) -> int:
        for dimension in self.dimensions:
            if dimension.choices is None:
                raise OptionError(
                    f'space: a grid needs choices, but "{dimension.name}" is a range. Give it '
                    "choices, or use the method random or tpe."
                )
        return math.prod(len(dimension.choices or ()) for dimension in self.dimensions)

    def grid_point(self, index: int) -> Point:
        point = {}
        for dimension in self.dimensions:
            index, place = divmod(index, len(dimension.choices or ()))
            point[dimension.name] = (dimension.choices or ())[place]
        return point

    def network_at(self, point: Point) -> str:
        text: str = point.get("network", self.network)
        if not (wanted := {name: point[name] for name in point if name in _ARGUMENTS}):
            return text
        described = json.loads(text)
        ready = [layer for layer in described.get("layers", []) if layer["type"].islower()]
        if len(ready) != 1:
            raise OptionError(
                f"{', '.join(wanted)} can be searched only in one ready-made network, such as "
                "model.mlp. Give a choice of networks instead."
            )
        for name, value in wanted.items():
            if name == "activation":
                ready[0]["activations"] = [value, *(ready[0].get("activations") or [])[1:]]
            elif rule := Dimension(name).rule:
                ready[0][name] = rule.parse(name, str(value))
            else:
                ready[0][name] = [COUNT.parse(name, size) for size in items(value)]
        return json.dumps(described)

    def options_at(self, point: Point) -> FitOptions:
        """An option that belongs to another optimizer than the point's is left unset."""
        given = dataclasses.asdict(self.options)
        given |= {n: _RULES[n].parse(_spoken(n), str(point[n])) for n in point if n in _OPTIONS}
        foreign = set(OPTIMIZER_OPTIONS) - OPTIMIZERS[_usual(given["optimizer"])].keys()
        return FitOptions.of(given | dict.fromkeys(foreign))

    def words(self, point: Point) -> str:
        def shown(name: str, value: Any) -> str:
            if name == "network":
                return str(list(self.networks).index(value) + 1)
            return f"{value:.4g}" if isinstance(value, float) else str(value)

        return "; ".join(f"{_spoken(name)}: {shown(name, value)}" for name, value in point.items())

    def _choices(self, name: str) -> Sequence[str] | None:
        return next((one.choices for one in self.dimensions if one.name == name), None)

    def _check(self) -> None:
        for dimension in self.dimensions:
            name = dimension.name
            ends = [dimension.low, dimension.high]
            try:
                for value in dimension.choices or ends:
                    self.options_at({name: value})
                    for network in [value] if name == "network" else self.networks:
                        description.read(self.network_at({name: value, "network": network}))
            except OptionError as error:
                raise OptionError(f'In the space\'s "{_spoken(name)}": {error}') from None
        optimizers = list(map(_usual, self._choices("optimizer") or [self.options.optimizer]))
        for name in (one.name for one in self.dimensions if one.name in OPTIMIZER_OPTIONS):
            if not any(name in OPTIMIZERS[optimizer] for optimizer in optimizers):
                raise OptionError(f"space: {name} is no option of {' or '.join(optimizers)}.")
        blueprints = [description.read(network) for network in self.networks]
        if len({repr([b.inputs, b.heads, (b.foreign or {}).get("name")]) for b in blueprints}) > 1:
            raise OptionError(
                "space: the rows are encoded once, so expected networks with the same inputs, "
                "heads and pretrained encoder, received some that differ. Search them apart."
            )


def _dimension(given: Mapping[str, Any]) -> Dimension:
    # ECL's learningRate and the command line's learning-rate are both learning_rate.
    name = re.sub("(?<=[a-z])(?=[A-Z])|[- ]", "_", (given["name"] or "").strip()).lower()
    if name not in (known := {"network", *_OPTIONS, *_ARGUMENTS}):
        raise OptionError("space: " + unknown("The setting", given["name"] or "", known))
    if "choices" in given:
        if not given["choices"]:
            raise OptionError(f'space: expected some choices for "{name}", received none.')
        return Dimension(name, list(dict.fromkeys(choice.strip() for choice in given["choices"])))
    low, high, is_log = given["low"], given["high"], bool(given.get("logarithmic"))
    rule = Dimension(name).rule
    if not rule or rule.kind not in (int, float):
        raise OptionError(f'space: expected choices for "{name}", received a range.')
    if not low < high or (is_log and low <= 0):
        wanted = "0 < low < high" if is_log else "low < high"
        raise OptionError(f'space: expected {wanted} for "{name}", received {low:g} and {high:g}.')
    return Dimension(name, None, rule.kind(low), rule.kind(high), is_log)


def _usual(optimizer: str) -> str:
    return FitOptions(optimizer=optimizer).usual_optimizer


def _spoken(name: str) -> str:
    return name.replace("_", " ")
