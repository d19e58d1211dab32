"""Puts the report together. The template escapes everything that it is given."""

import math
from typing import Any

import jinja2
import numpy as np

from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.combining import task_of
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.report import charts, importance, mistakes
from hpcc_dl.report.findings import Findings
from hpcc_dl.tasks.metrics import Metrics

_CURVES = ("loss", "accuracy")
_MOST_CLASSES_IN_A_MATRIX = 24
_FIELDS_OF_A_MISTAKE = 5


def render(model: Model, scorer: Scorer, found: Findings | None) -> str:
    """Without findings, the page has only what the model knows of its own training."""
    task, provenance = task_of(model), model.provenance
    parts: dict[str, Any] = {"task": task, "provenance": provenance, "members": len(model.members)}
    if history := provenance.history:
        drawn = {name: charts.curve(history, name, provenance.kept_epoch) for name in _CURVES}
        seconds = _seconds(history)
        parts["curves"] = {name: url for name, url in drawn.items() if url}
        parts["seconds"] = {name: part.sum() for name, part in seconds.items()}
        parts["time_chart"] = charts.time_spent([epoch["epoch"] for epoch in history], seconds)
    if found is not None:
        parts |= _of_rows(model, scorer.at(None, allow_unseen="*"), found)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=_number, percent=_percent)
    return templates.get_template("page.html").render(parts)


def _of_rows(model: Model, scorer: Scorer, found: Findings) -> dict[str, Any]:
    task = task_of(model)
    features = {f.name: f for member in model.members for f in member.preprocessing.features}
    metrics, sample, worst = found.evaluation.result(), found.sample.rows, found.worst.rows
    parts: dict[str, Any] = {"metrics": metrics, "sampled": len(sample)}
    fields = list(features)
    if len(fields) > 1:
        parts["importances"] = importance.measure(scorer, fields, sample, found.selection)
        fields = [name for each in parts["importances"] for name in each.fields]
    if len(worst):
        worded = [name for name in fields if not mistakes.picture_shape(features[name])]
        parts["fields"] = shown = worded[:_FIELDS_OF_A_MISTAKE]
        answers = scorer.score(worst).answers
        parts["mistakes"] = mistakes.describe(task, list(features.values()), shown, worst, answers)
    answers = scorer.score(sample).answers
    parts["residuals"] = task.residuals(charts, task.encode_all([sample]), answers)
    if cells := metrics.get("confusion"):
        parts |= _confusion(task.classes, cells)
    return parts


def _confusion(classes: list[str], cells: list[Metrics]) -> dict[str, Any]:
    if len(classes) > _MOST_CLASSES_IN_A_MATRIX:
        wrong = [cell for cell in cells if cell["actual"] != cell["predicted"]]
        return {"confusions": sorted(wrong, key=lambda cell: -cell["rows"])}
    counts = {(cell["actual"], cell["predicted"]): cell["rows"] for cell in cells}
    return {
        "matrix": {
            actual: [counts.get((actual, predicted), 0) for predicted in classes]
            for actual in classes
        }
    }


def _seconds(history: charts.History) -> dict[str, Array]:
    """Each epoch's time by its use. An older model knows only the whole."""

    def column(key: str) -> Array:
        return np.array([epoch.get(key) or 0.0 for epoch in history])

    steps = column("seconds") - column("validation_seconds")
    waiting, exchanging = steps * column("waiting_share"), steps * column("exchange_share")
    uses = {
        "computing" if "waiting_share" in history[0] else "training": steps - waiting - exchanging,
        "validating": column("validation_seconds"),
        "waiting for data": waiting,
        "exchanging updates": exchanging,
    }
    return {use: seconds for use, seconds in uses.items() if seconds.any()}


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:#.4g}"


def _percent(share: float | None) -> str:
    return _number(None) if share is None else f"{share:.1%}"
