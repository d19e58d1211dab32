"""Makes a model of a pretrained encoder that has had no training, to give records vectors."""

import dataclasses

import pyarrow as pa
import pyarrow.compute as pc
import torch

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError, listing
from hpcc_dl.models.model import Member, Model, Provenance, made_now
from hpcc_dl.networks import description, frameworks
from hpcc_dl.options import items
from hpcc_dl.preprocessing.pipeline import Preprocessing, fit_features
from hpcc_dl.records.columns import SCALARS, kind_of
from hpcc_dl.records.labels import as_labels
from hpcc_dl.records.selection import Selection, resolve
from hpcc_dl.records.source import Chunk
from hpcc_dl.records.subset import Subset
from hpcc_dl.tasks import registry

# Its one feature is made from the records' own, so queries and candidates need share no name.
TEXT, IMAGE = "(text)", "(image)"


def untrained(network_text: str, workunit: str = "") -> Model:
    blueprint = description.read(network_text)
    if not blueprint.foreign or blueprint.foreign["type"] != "pretrained":
        raise OptionError(
            "trained: expected a trained model or model.pretrained, received an untrained network."
        )
    from hpcc_dl.networks import pretrained  # which says what to install, if it cannot load

    if pretrained.checkpoint_of(blueprint.foreign).reads_text:
        example, role = {TEXT: [""]}, f"'{TEXT}': text"
    else:
        example, role = {IMAGE: [b""]}, f"'{IMAGE}': image"  # type: ignore[list-item]
    chunks, reader = [Chunk.at(1, pa.record_batch(example))], frameworks.reader(blueprint)
    ((feature, _),) = fit_features(chunks, Selection(roles=role), Subset.whole(1), reader)
    preprocessing = Preprocessing([feature], [registry.placeholder()])
    framework, stored, network = frameworks.start(blueprint, preprocessing, torch.device("cpu"), 0)
    weights = {name: weight.detach().numpy() for name, weight in network.state().items()}
    layers = [dataclasses.asdict(layer) for layer in network.layers]
    options = dataclasses.asdict(FitOptions())
    provenance = Provenance(options, [], layers, 0, 0, 0, "cpu", [], [], "", workunit)
    member = Member(network_text, stored, preprocessing, weights, framework)
    return made_now(Model([member], provenance))


def as_read(chunk: Chunk, feature: str, fields: str) -> pa.Array:
    """The text of the named fields, or by default of all the strings. Or else the image."""
    kinds = {field.name: kind_of(field.type) for field in chunk.columns.schema}
    usual, possible = ("string", SCALARS) if feature == TEXT else ("data", ("data",))
    named = resolve("fields", items(fields), list(kinds))
    chosen = named or [name for name, kind in kinds.items() if kind == usual]
    is_one_too_many = feature == IMAGE and len(chosen) > 1
    if not chosen or is_one_too_many or any(kinds[name] not in possible for name in chosen):
        found = listing(f"{name} ({kinds[name]})" for name in chosen or kinds)
        wanted = "fields of text" if feature == TEXT else "one field of images"
        raise OptionError(f"fields: expected {wanted} for the encoder, received: {found}.")
    if feature == IMAGE:
        return chunk.column(chosen[0])
    parts = (as_labels(chunk.column(name)) for name in chosen)
    return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, " "))
