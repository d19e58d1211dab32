"""Lists a network's layers and reads their outputs, on either backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import keras

from hpcc_dl.errors import OptionError
from hpcc_dl.networks.graph import apply, flat_layers, heads

# A unit is a Keras layer or a torch module, and values are tensors of whichever backend is loaded.
Run = Callable[[], Any]


@dataclass(frozen=True)
class Part:
    unit: Any
    name: str
    shape: list[int]  # of one row of its output
    weights: list[Any]

    @classmethod
    def of(cls, layer: keras.Layer) -> "Part":
        shape = [size or 0 for size in keras.tree.flatten(layer.output)[0].shape[1:]]
        return cls(layer, layer.name, shape, layer.weights)

    def summary(self, position: int) -> dict[str, Any]:
        return {
            "position": position,
            "name": self.name,
            "kind": type(self.unit).__name__,
            "shape": self.shape,
            "parameters": sum(prod(weight.shape) for weight in self.weights),
        }


def parts(units: Mapping[str, Any], run: Run) -> list[Part]:
    """In the order of their use, the units that call no other or have weights of their own."""
    names = {id(unit): name for name, unit in units.items()}
    entered: list[int] = []
    found: dict[int, Part] = {}
    claimed: set[int] = set()

    def note(unit: Any, call: Callable[[], Any], _: Any) -> Any:
        entered.append(id(unit))
        count, result = len(entered), call()
        weights = unit.weights if isinstance(unit, keras.Layer) else unit.parameters()
        own = [weight for weight in weights if id(weight) not in claimed]
        claimed.update(map(id, own))
        if (own or len(entered) == count) and (values := _first(result)) is not None:
            shape = [int(size) for size in values.shape[1:]]
            found.setdefault(id(unit), Part(unit, names[id(unit)], shape, own))
        return result

    with _intercepted(list(units.values()), note):
        run()
    return [found[key] for key in dict.fromkeys(entered) if key in found]


def keras_parts(model: keras.Model, run: Run) -> list[Part]:
    """A graph's layers as they are always numbered, with each subclassed model opened up."""
    listed = []
    inside = [(layer, _within(layer)) for layer in flat_layers(model)]
    subclassed = [unit for layer, units in inside if len(units) > 1 for unit in units]
    seen = parts({f"{n}": unit for n, unit in enumerate(subclassed)}, run) if subclassed else []
    for layer, units in inside:
        if len(units) > 1:
            listed += [replace(part, name=part.unit.name) for part in seen if part.unit in units]
        else:
            listed.append(Part.of(layer))
    return listed


def head_positions(listed: Sequence[Part], model: keras.Model) -> set[int]:
    """Those of the last layers with weights. A graph can have several."""
    last = [call.layer for call in heads(model)]
    if last and not any(isinstance(layer, keras.Model) for layer in last):
        return {n for n, part in enumerate(listed, 1) if part.unit in last}
    return set([n for n, part in enumerate(listed, 1) if part.weights][-1:])


def hidden(
    listed: Sequence[Part],
    model: keras.Model,
    inputs: Mapping[str, Any],
    position: int | None,
    faster: Callable[[list[Any]], Any] | None = None,
) -> Any:
    """The output of the part at `position` or, without one, what feeds the heads.

    `faster` runs the model on the inputs in its own way, but for the layers that it is given.
    """
    places = [position] if position else sorted(head_positions(listed, model))
    wanted = [listed[place - 1] for place in places]
    if type(wanted[0].unit) is keras.layers.InputLayer:
        return keras.ops.cast(inputs[wanted[0].name], "float32")
    run = faster or (lambda _: apply(model, inputs, training=False))
    return watched(wanted, lambda: run([part.unit for part in wanted]), takes=position is None)


def watched(wanted: Sequence[Part], run: Run, takes: bool) -> Any:
    """What these parts give or, with `takes`, are given. Several results lie end to end."""
    seen: dict[int, tuple[Any, Any]] = {}

    def keep(values: Any) -> None:
        # A copy, since the next layer may work in place. The original stays to hold its id.
        seen[id(values)] = values, keras.ops.cast(values, "float32") * 1

    def note(_: Any, call: Callable[[], Any], given: Any) -> Any:
        if takes:
            keep(_first(given))
        result = call()
        if not takes:
            keep(_first(result))
        return result

    with _intercepted([part.unit for part in wanted], note):
        run()
    if not seen:
        raise OptionError(f"layer: the network did not use {wanted[0].name} for these rows.")
    found = [copy for _, copy in seen.values()]
    if len(found) == 1:
        return found[0]
    return keras.ops.concatenate([keras.ops.reshape(v, (len(v), -1)) for v in found], 1)


def freeze(part: Part) -> None:
    """Takes a Keras part out of training, but not the parts inside it."""
    for weight in part.weights:
        weight.trainable = False
    if not isinstance(part.unit, keras.Model) or len(part.weights) == len(part.unit.weights):
        part.unit.trainable = False  # which also stops a normalisation's statistics moving


def seed_generators(model: keras.Model) -> list[keras.Variable]:
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def reseed(generators: Sequence[keras.Variable], seed: int) -> None:
    for index, generator in enumerate(generators):
        generator.assign([(seed + 1_000_003 * index) % 2**31, 0])


def _within(layer: keras.Layer) -> list[keras.Layer]:
    inner = layer.layers if isinstance(layer, keras.Model) else []
    return [layer, *(unit for part in inner for unit in _within(part))]


def _first(values: Any) -> Any:
    return next(filter(keras.ops.is_tensor, keras.tree.flatten(values)), None)


@contextmanager
def _intercepted(units: Sequence[Any], note: Callable[..., Any]) -> Iterator[None]:
    """Sends each unit's calls through `note`. Keras has no hooks on TensorFlow."""
    with ExitStack() as undo:
        for unit in {id(unit): unit for unit in units}.values():
            name, own = "call" if isinstance(unit, keras.Layer) else "forward", vars(unit)
            if name in own:
                undo.callback(own.__setitem__, name, own[name])
            else:
                undo.callback(own.pop, name)
            own[name] = _through(note, unit, getattr(unit, name))
        yield


def _through(note: Callable[..., Any], unit: Any, method: Callable[..., Any]) -> Any:
    return lambda *given, **named: note(unit, lambda: method(*given, **named), [given, named])
