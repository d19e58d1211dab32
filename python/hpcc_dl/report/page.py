"""Puts the report together. The template escapes everything that it is given."""

from typing import Any

import jinja2
import numpy as np

from hpcc_dl.config import loss_name
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.models.inspection import inspect, of_task
from hpcc_dl.models.model import Model
from hpcc_dl.records.columns import Array
from hpcc_dl.report import charts, dependence, importance, judging, mistakes, series, wording
from hpcc_dl.report.findings import Findings
from hpcc_dl.review.curve import Curve
from hpcc_dl.review.drift.detection import why_not
from hpcc_dl.tasks.base import Task
from hpcc_dl.tasks.metrics import Metrics
from hpcc_dl.tasks.targets import Unit

_CURVES = ("loss", "accuracy")
_MOST_CLASSES_IN_A_MATRIX = 24
_FIELDS_OF_A_MISTAKE = 5


def render(model: Model, scorer: Scorer, found: Findings | None) -> str:
    """Without findings, the page has only what the model knows of itself."""
    provenance, scorer, facts = model.provenance, scorer.of_one_target(), inspect(model)
    if scorer.is_narrowed:
        others = (
            field.name for field in scorer.whole.task.fields if field not in scorer.task.fields
        )
        facts |= of_task(scorer.task) | {"other_targets": ", ".join(others)}
    parts: dict[str, Any] = {"task": scorer.task, "provenance": provenance, "facts": facts}
    parts["is_dated"] = any(unit.is_date for unit in scorer.task.units()[:1])
    if history := provenance.history:
        drawn = {name: charts.learning(history, name, provenance.kept_epoch) for name in _CURVES}
        seconds = _seconds(history)
        parts["learning"] = {name: url for name, url in drawn.items() if url}
        parts["seconds"] = {name: part.sum() for name, part in seconds.items()}
        parts["time_chart"] = charts.time_spent([epoch["epoch"] for epoch in history], seconds)
    if found is not None and (windowing := model.members[0].preprocessing.windowing):
        parts["metrics"] = metrics = found.evaluation.result()
        naive = {name: metrics[f"naive_{name}"] for name in ("mase", "mae")}
        parts["figures"] = list(judging.figures(metrics, naive))
        parts["backtests"] = list(series.backtests(scorer, windowing, found.sample.rows))
    elif found is not None:
        parts |= _of_every_row(model, scorer.task, found)
        parts |= _of_some_rows(model, scorer.at(None, allow_unseen="*"), found)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(wording.filters(scorer.task))
    return templates.get_template("page.html").render(parts)


def _of_every_row(model: Model, task: Task, found: Findings) -> dict[str, Any]:
    metrics, baseline = found.evaluation.result(), found.baseline.result()
    named = loss_name(model.provenance.options["loss"])
    is_usual = task.is_own_loss(named, None) if named else not model.carries_code
    if len(model.members) == 1 and not is_usual:
        baseline["loss"] = None  # which is the task's usual one, as an ensemble's always is
    parts: dict[str, Any] = {"metrics": metrics, "answer": found.baseline.answer}
    parts["figures"] = list(judging.figures(metrics, baseline))
    if cells := metrics.get("confusion"):
        parts |= _confusion(task.classes, cells)
    if found.curve and found.segments:
        parts["deciles"] = deciles = found.curve.lift()
        parts["curves"] = _curves(found.curve, deciles, wording.unit_of(task))
        parts["gaps"] = judging.gaps(found.segments, deciles, bool(task.classes))
    parts["drift"], parts["why_no_drift"] = found.drift and found.drift.result(), why_not(model)
    return parts


def _curves(curve: Curve, deciles: charts.Table, unit: Unit | None) -> dict[str, str]:
    drawn = {}
    if points := curve.roc():
        drawn["ROC"] = charts.roc(*points)
    if points := curve.precision_recall():
        drawn["Precision and recall"] = charts.precision_recall(*points)
    if deciles[0]["lift"] is not None and not (unit and unit.is_date):
        drawn["Lift"] = charts.lift(deciles)
    return drawn | {"Calibration": charts.calibration(deciles, unit)}


def _of_some_rows(model: Model, scorer: Scorer, found: Findings) -> dict[str, Any]:
    """Of the sample, and of the worst."""
    task, sample, worst = scorer.task, found.sample.rows, found.worst.rows
    features = {feature.name: feature for feature in model.features}
    parts: dict[str, Any] = {"sampled": len(sample)}
    columns = {name: own for m in model.members for name, own in m.preprocessing.fields.items()}
    ranked = list(columns)
    if len(ranked) > 1:
        parts["importances"] = importance.measure(scorer, columns, sample, found.selection)
        ranked = [name for each in parts["importances"] for name in each.fields]
    fields = [column for name in ranked for column in columns[name]]
    unpaired = [features[name] for name in ranked if columns[name] == [name]]
    unit = wording.unit_of(task)
    parts["dependences"] = [
        (each, charts.dependence(each.places, each.along, unit) if len(each.places) else None)
        for each in dependence.measure(scorer, unpaired, sample)
    ]
    if len(worst):
        worded = [name for name in fields if not mistakes.picture_shape(features[name])]
        parts["fields"] = shown = worded[:_FIELDS_OF_A_MISTAKE]
        answers = scorer.score(worst).answers
        parts["mistakes"] = mistakes.describe(task, list(features.values()), shown, worst, answers)
    answers = scorer.score(sample).answers
    parts["residuals"] = task.residuals(charts, task.encode_all([sample]), answers)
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


def _seconds(history: charts.Table) -> dict[str, Array]:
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
