"""What a model says of itself, for whoever must account for it. None of its code is run."""

from collections.abc import Iterator
from typing import Any

from hpcc_dl.models.combining import task_of
from hpcc_dl.models.model import Model, version_of
from hpcc_dl.preprocessing.features import Feature, Sequence
from hpcc_dl.preprocessing.pairs.fields import roles_of
from hpcc_dl.tasks.base import Task


def inspect(model: Model) -> dict[str, Any]:
    """What the release that made a model did not record is None, or empty."""
    task, provenance = task_of(model), model.provenance
    threshold = of_task(task)["threshold"]
    roles = dict(pair for feature in model.features for pair in _roles(feature, feature.name))
    for member in model.members:
        roles |= (
            roles_of(member.preprocessing.pairing.fields) if member.preprocessing.pairing else {}
        )
    roles |= {field.name: "target" for field in task.fields} | provenance.other_roles
    roles |= {task.exposure.name: "exposure"} if task.exposure else {}
    # These were settled after the others. An imported or combined model had no training of its own.
    later = {"threshold": threshold, "device": provenance.device, "precision": provenance.precision}
    later["workers"] = len(provenance.workers)
    options = provenance.options | later if provenance.history else {}
    if own := model.members[0].preprocessing.windowing:
        roles |= own.roles
        options = options | {"horizon": own.horizon, "season": own.season, "lookback": own.lookback}
    origins = (member.network["origin"] for member in model.members if "origin" in member.network)
    revisions = {origin["name"]: origin["revision"] for origin in origins if origin["revision"]}
    return {
        "version": version_of(model),
        "created": provenance.created or None,
        **of_task(task),
        "networks": len(model.members),
        "carries_code": model.carries_code,
        "has_summaries": bool(model.summaries),
        "rows": provenance.rows or None,
        "training_rows": provenance.training_rows,
        "validation_rows": provenance.validation_rows,
        "fingerprint": provenance.fingerprint or None,
        "parents": provenance.parents,
        "origin": provenance.origin or None,
        "wuid": provenance.workunit or None,
        "fields": [{"field": name, "role": role} for name, role in roles.items()],
        "options": {name: value for name, value in options.items() if value not in (None, "")},
        "libraries": {"hpcc-dl": provenance.runtime, **provenance.libraries, **revisions},
    }


def of_task(task: Task) -> dict[str, Any]:
    return {
        "task": task.name,
        "target": ", ".join(field.name for field in task.fields),
        "classes": task.deciding.classes,
        "threshold": task.deciding.legend().get("threshold"),
    }


def _roles(feature: Feature, name: str) -> Iterator[tuple[str, str]]:
    yield name, "unused" if feature.is_constant else feature.role
    if isinstance(feature.encoder, Sequence) and feature.kind == "child dataset":
        for member in feature.encoder.members:
            yield from _roles(member, f"{name}.{member.name}")
