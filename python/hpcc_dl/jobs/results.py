"""Words results as the records in ECL/Datasets/data_types.ecl hold them."""

import dataclasses
import json
import re
from typing import Any

from hpcc_dl.models import combining
from hpcc_dl.models.inspection import inspect
from hpcc_dl.models.model import Model
from hpcc_dl.tasks.metrics import Metrics

# These are keywords in ECL.
_RENAMED = {"rows": "rowcount", "workunit": "wuid"}


def overview(model: Model) -> dict[str, Any]:
    task = combining.task_of(model)
    found = dataclasses.asdict(model.provenance)
    found["target"] = ", ".join(field.name for field in task.fields)
    found |= {"performance_metrics": performance(model), "task": task.name}
    if (task := task.deciding).classes:
        found |= {"classes": task.classes, "threshold": task.legend().get("threshold")}
    return found


def inspection(model: Model) -> dict[str, Any]:
    """With a row for each option, under its name in ECL, and for each library."""
    found = inspect(model)
    options = {re.sub("_(.)", lambda m: m[1].upper(), k): v for k, v in found["options"].items()}
    for key, values in (("options", options), ("libraries", found["libraries"])):
        found[key] = [
            {"name": name, "value": value if isinstance(value, str) else json.dumps(value)}
            for name, value in values.items()
        ]
    return found


def performance(model: Model) -> str:
    if not model.provenance.history:  # it was imported, or made of others
        return ""
    kept = model.provenance.history[model.provenance.kept_epoch - 1]
    names = ("accuracy", "loss", "validation_accuracy", "validation_loss")
    return _line({name.replace("_", " ").title(): kept[name] for name in names})


def evaluation(metrics: Metrics) -> Metrics:
    figures = {"Test Loss": "loss", "Test Accuracy": "accuracy", "Test MAE": "mae"}
    figures |= {"Test MASE": "mase", "Seasonal Naive MASE": "naive_mase"}
    return {**metrics, "summary": _line({name: metrics.get(key) for name, key in figures.items()})}


def drift(found: dict[str, Any]) -> dict[str, Any]:
    return {"fields": [*found["fields"], found["prediction"]]}


def for_ecl(found: Any) -> str:
    """JSON that FROMJSON reads: it looks for `validationLoss` under the key `validationloss`."""
    return unescaped(_respelt(found))


def unescaped(found: Any) -> str:
    """As JSON. FROMJSON garbles the pair of escapes that would stand for an emoji."""
    return json.dumps(found, ensure_ascii=False)


def _respelt(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {
            _RENAMED.get(key, key.replace("_", "")): _respelt(item) for key, item in value.items()
        }
    return [_respelt(item) for item in value] if isinstance(value, list) else value


def _line(figures: dict[str, float | None]) -> str:
    return " | ".join(
        f"{name}: {value:.6f}" for name, value in figures.items() if value is not None
    )
