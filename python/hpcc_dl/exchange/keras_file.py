"""Writes and reads `.keras` files."""

import tempfile
import zipfile
import zlib
from pathlib import Path

import keras

from hpcc_dl import bounded
from hpcc_dl.errors import ModelError
from hpcc_dl.exchange import legend
from hpcc_dl.exchange.encoding import encode
from hpcc_dl.exchange.fields import ANSWER, ENCODING, NETWORK, inputs_of
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.models.model import Member
from hpcc_dl.networks import keras_json
from hpcc_dl.networks.ending import final_activation
from hpcc_dl.networks.graph import named_weights, unwrapped

_LEGEND = f"{legend.KEY}.json"


def bare(member: Member) -> keras.Model:
    """The network loaded afresh, so that it is without the changes that the training loop makes."""
    network = keras_json.load(member.network, ModelError, "The model's network")
    for name, variable in named_weights(network).items():
        variable.assign(member.weights[name])
    return network


def whole(member: Member) -> keras.Model:
    """A model of three parts, which goes from fields to outputs with Keras's own layers alone."""
    preprocessing, network = member.preprocessing, bare(member)
    network.name, inputs = NETWORK, inputs_of(preprocessing)
    names = [tensor.name for tensor in network.inputs]

    inner = [keras.Input(e.shape, dtype=e.dtype, name=f"field_{n}") for n, e in enumerate(inputs)]
    encoded = encode(preprocessing, {e.field: t for e, t in zip(inputs, inner, strict=True)})
    encoding = keras.Model(inner, [encoded[name] for name in names], name=ENCODING)

    outer = [keras.Input(each.shape, dtype=each.dtype, name=each.name) for each in inputs]
    fed = keras.tree.flatten(encoding(unwrapped(outer)))
    given = network(unwrapped(fed))

    taken = [given, *(fed[names.index(name)] for name in preprocessing.reconstructed)]
    taken += outer[-1:] if preprocessing.task.exposure else []
    result, *beside = copies = [keras.Input(t.shape[1:], dtype=t.dtype) for t in taken]
    outputs = preprocessing.task.exported(keras.ops, result, final_activation(network), beside)
    answering = keras.Model(unwrapped(copies), unwrapped(outputs), name=ANSWER)
    return keras.Model(
        {tensor.name: tensor for tensor in outer}, answering(unwrapped(taken)), name="hpcc-dl"
    )


def to_bytes(member: Member, origin: Origin) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        whole(member).save(path)
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_LEGEND, legend.write(origin))
        return path.read_bytes()


def read(path: Path) -> tuple[keras.Model, Origin | None]:
    """The file's model, and its origin if it is as `to_bytes` left it. No code in it is run."""
    try:
        with zipfile.ZipFile(path) as packed:
            archive = bounded.Archive(packed, path.stat().st_size)
            described = bounded.load_json(archive.read("config.json"))
            text = archive.read(_LEGEND) if _LEGEND in packed.namelist() else None
    except bounded.LimitError as error:
        raise ModelError(f"The file: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise ModelError(f"Expected a file that Keras 3's model.save wrote. {error}") from error
    model = keras_json.load(described, ModelError, "Its network")
    if not isinstance(model, keras.Model) or not hasattr(model, "inputs"):
        raise ModelError("Expected a Keras model that knows its input. Start it with keras.Input.")
    try:
        model.load_weights(path)
    except Exception as error:  # Keras and h5py raise many kinds for a damaged file
        raise ModelError(
            f"Keras cannot read its weights. {keras_json.first_cause(error)}"
        ) from error
    return model, legend.origin_in(text) if text else None


def network_in(model: keras.Model) -> keras.Model | None:
    """The middle part of a model that `whole` made, which Keras may have trained further."""
    parts = {layer.name: layer for layer in model.layers}
    return parts[NETWORK] if parts.keys() >= {ENCODING, NETWORK, ANSWER} else None
