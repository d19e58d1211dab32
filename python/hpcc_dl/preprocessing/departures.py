"""Notices where new rows are described otherwise than a trained model reads them."""

import pyarrow as pa

from hpcc_dl.errors import OptionError, listing
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing, unknown_values, wished_roles
from hpcc_dl.records.selection import FILE_NAME, Role, Selection


def departures(earlier: Preprocessing, schema: pa.Schema, selection: Selection) -> list[str]:
    """Warnings of what is asked for in vain. To leave out a field that it needs is an error."""
    if selection.pairs and not earlier.pairing:
        raise OptionError("The starting model was not trained on pairs. Train a new model.")
    unknown = unknown_values(schema, selection)
    roles = wished_roles(schema, selection)
    known = {feature.name.lower(): feature for feature in earlier.features}

    def feature_of(name: str) -> Feature | None:
        """A child dataset is one feature, whose fields a user names one by one."""
        whole, dot, _ = name.rpartition(".")
        return known.get(name.lower()) or (feature_of(whole) if dot else None)

    chosen = selection.feature_fields(list(unknown))
    kept = {feature.name for feature in map(feature_of, chosen) if feature}
    for feature in map(feature_of, unknown):
        if feature and feature.name not in kept:
            raise OptionError(
                f'The starting model learns from the field "{feature.name}", which these records '
                "leave out. Put it among the features, or train a new model."
            )
    predicted = filter(None, [*earlier.task.fields, earlier.task.exposure])
    passed_over = {FILE_NAME, *(field.name.lower() for field in predicted)}
    unused = [name for name in chosen if not feature_of(name) and name.lower() not in passed_over]
    warnings = []
    if unused and not earlier.groups:  # a network with named inputs chooses its own fields
        warnings.append(
            f"The starting model has no input for these fields, which are left out: "
            f"{listing(unused)}. Only a new model can learn from them."
        )
    for name in schema.names:
        if not (feature := known.get(name.lower())):
            continue
        if name in roles and not _has_role(feature, roles[name]):
            warnings.append(
                f'Field "{name}" keeps the role that the starting model gave it: {feature.role}, '
                f"of shape {list(feature.encoder.feed.shape)}."
            )
    return warnings


def _has_role(feature: Feature, role: Role) -> bool:
    shape = feature.encoder.feed.shape
    return (
        role.name == feature.role
        and role.shape == shape[: len(role.shape)]
        and role.length in (None, shape[0])
    )
