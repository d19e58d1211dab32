"""Builds a model from Keras's JSON, without running code that it names or exhausting memory."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras

from hpcc_dl import disk, machine
from hpcc_dl.config import CROSS_ENTROPIES, GENERAL_LOSSES
from hpcc_dl.errors import DeepLearningError, OptionError
from hpcc_dl.networks.graph import TOO_DEEP, flat_layers

_OWN_MODULES = re.compile(
    r"keras|keras(\.src)?"
    r"\.(activations|constraints|dtype_policies|initializers|layers|models|ops|regularizers)(\.\w+)*"
)
CODE_CARRIERS = ("FlaxLayer", "JaxLayer", "Lambda", "TFSMLayer", "TorchModuleWrapper")
# Training works out whether outputs are logits, and takes the mean over rows itself.
_IDLE_LOSS_SETTINGS = ("name", "from_logits", "reduction", "dtype")
_BYTES_TO_DRAW = 12  # a random weight is drawn, scaled and shifted, each time into a new float32
_BYTES_TO_TRAIN = 16  # the weight, its gradient and the optimizer's two averages
_LARGE_WEIGHT = 2**24
_ENDS = ("input_layers", "output_layers")


def load(described: Mapping[str, Any], failure: type[DeepLearningError], subject: str) -> Any:
    """Raises a `failure` whose message starts with `subject`."""
    described = _uncompiled(described)
    if code := _code_in(described):
        raise failure(
            f"{subject}: expected Keras's own layers, received {code}, which needs code that is "
            "not Keras's. Loading a network runs none."
        )
    try:
        with weights_within_memory():
            return keras.saving.deserialize_keras_object(described, safe_mode=True)
    except RecursionError:
        raise failure(f"{subject}: {TOO_DEEP}") from None
    except Exception as error:  # Keras raises many kinds for a description that it cannot build
        raise failure(f"{subject}: Keras cannot build it. {first_cause(error)}") from error


@contextmanager
def weights_within_memory(is_sketch: bool = False) -> Iterator[None]:
    """Refuses a weight that cannot fit before Keras makes it, when Linux would kill the job.

    A sketch is a new network that is made only to be described. There must be room to train it,
    but its large weights get no memory, so that it is refused before any has been used.
    """
    add_weight, room = keras.Layer.add_weight, machine.available_memory()

    def checked(layer: keras.Layer, *given: Any, **named: Any) -> keras.Variable:
        nonlocal room
        shape = named.get("shape") or (given[0] if given and isinstance(given[0], tuple) else ())
        count = math.prod(size for size in shape if isinstance(size, int))
        if (needed := (_BYTES_TO_TRAIN if is_sketch else _BYTES_TO_DRAW) * count) > room:
            raise OptionError(
                f"The network is too big: {count:,} weights need {disk.megabytes(needed)} of "
                f"memory, and {disk.megabytes(room)} is left. Use a smaller network."
            )
        room -= needed if is_sketch else 4 * count
        if is_sketch and count > _LARGE_WEIGHT and "initializer" in named:
            named["initializer"] = _one_zero
        return add_weight(layer, *given, **named)

    keras.Layer.add_weight = checked
    try:
        yield
    finally:
        keras.Layer.add_weight = add_weight


def _one_zero(shape: tuple[int, ...], dtype: str) -> Any:
    return keras.ops.broadcast_to(keras.ops.zeros((), dtype), shape)


def essence(description: str) -> Any:
    """The same for every build of a network, though Keras numbers all that a process makes.

    A description that is not Keras's has no such names, and is its own essence.
    """
    described = json.loads(description or "{}")
    return _unnamed(_uncompiled(described)) if "class_name" in described else description


def loss_name(compiled: Any) -> str:
    """The value of the option `loss` that stands for a loss which was given to `compile`."""
    name = compiled
    if isinstance(compiled, Mapping):
        kind, settings = str(compiled.get("class_name")), compiled.get("config")
        name = settings if kind == "function" else _usual_loss(kind, settings)
    if str(name).lower() not in CROSS_ENTROPIES + GENERAL_LOSSES:
        raise OptionError(
            "network: expected compile's loss to be one that the option loss can name, with its "
            f"usual settings, received {json.dumps(compiled)[:300]}. Name one with that option, "
            "or build the model in model.custom."
        )
    return str(name).lower()


def check_nothing_frozen(body: keras.Model) -> None:
    """A layer is frozen to keep what it has learnt, and JSON holds none of that."""
    for layer in flat_layers(body):
        if not layer.trainable and layer.weights:
            raise OptionError(
                f'network: the layer "{layer.name}" is not trainable, but Keras\'s JSON holds no '
                "weights, so it would keep untrained ones. Make it trainable, or bring its weights "
                "with hpcc-dl import and then use startFrom."
            )


def first_cause(error: BaseException) -> str:
    """Keras wraps an error in the whole configuration of each layer that it passes."""
    while error.__context__ is not None:
        error = error.__context__
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:500]


def _usual_loss(kind: str, settings: Any) -> str | None:
    """The function that one of Keras's loss classes calls, unless a setting changes it."""
    try:
        usual = getattr(keras.losses, kind)()
        changed = {key for key, value in usual.get_config().items() if settings[key] != value}
        return usual.fn.__name__ if changed <= set(_IDLE_LOSS_SETTINGS) else None
    except (AttributeError, KeyError, TypeError):
        return None


def _unnamed(described: Any) -> Any:
    if isinstance(described, list):
        return list(map(_unnamed, described))
    if not isinstance(described, Mapping):
        return described
    if str(described.get("class_name")).endswith("Policy"):  # its name is a type of number
        return described["config"]
    parts = _wired_by_place(described) if "output_layers" in described else described
    return {key: _unnamed(parts[key]) for key in parts if key not in ("name", "shared_object_id")}


def _wired_by_place(graph: Mapping[str, Any]) -> dict[str, Any]:
    places = {layer["name"]: place for place, layer in enumerate(graph["layers"])}
    placed = partial(keras.tree.map_structure, lambda leaf: places.get(leaf, leaf))
    layers = [{**one, "inbound_nodes": placed(one["inbound_nodes"])} for one in graph["layers"]]
    ends = {end: keras.tree.flatten(placed(graph[end])) for end in _ENDS}
    return {**graph, **ends, "layers": layers}


def _uncompiled(described: Any) -> Any:
    """A copy without `compile`'s settings. Keras empties what it reads, so it needs one anyway."""
    if isinstance(described, Mapping):
        return {
            key: _uncompiled(part) for key, part in described.items() if key != "compile_config"
        }
    return list(map(_uncompiled, described)) if isinstance(described, list) else described


def _code_in(described: Any) -> str | None:
    """Names the first part of a configuration that is not Keras's own."""
    if isinstance(described, Mapping):
        kind, module = described.get("class_name"), described.get("module", "keras")
        name = str(described.get("config") if kind == "function" else kind)
        # Keras joins the module to the name, so one with a dot would reach any other module.
        is_own = _OWN_MODULES.fullmatch(str(module)) and "." not in name
        if kind and (name in (*CODE_CARRIERS, "__lambda__") or not is_own):
            return f'"{name}"'
        described = list(described.values())
    parts = described if isinstance(described, list) else []
    return next(filter(None, map(_code_in, parts)), None)
