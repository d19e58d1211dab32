"""Answers rows for the platform, with a model that stays loaded."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcc_dl import devices
from hpcc_dl.config import EvaluateOptions, IntervalOptions
from hpcc_dl.disk import memory_file
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.errors import ModelError
from hpcc_dl.inference import forecasts
from hpcc_dl.inference.explainer import Explainer
from hpcc_dl.inference.intervals import Intervals
from hpcc_dl.inference.scorer import Scored, Scorer
from hpcc_dl.inference.series_explainer import explain_series
from hpcc_dl.jobs import results
from hpcc_dl.matching.linking import Linker
from hpcc_dl.matching.stored_index import StoredIndex
from hpcc_dl.models import model as stored
from hpcc_dl.options import COUNT, FLAG, TEXT, one_of, option
from hpcc_dl.records.columns import Array
from hpcc_dl.records.ecl import packed
from hpcc_dl.records.ecl.layout import Layout
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Chunk
from hpcc_dl.tasks.base import Answers
from hpcc_dl.worker.caller import Caller, SentModel


@dataclass(frozen=True)
class _Options(IntervalOptions):
    wanted: str = option(
        "scores",
        one_of(
            *("scores", "one_hot", "features", "reasons", "forecasts", "overview"),
            *("neighbours", "links"),
        ),
        "the answers",
    )
    layer: str = option("", TEXT, "features: a name or position (default: what feeds the head)")
    explain: bool = option(False, FLAG, "forecasts: give their reasons too")
    most: int | None = option(None, COUNT, "reasons or neighbours: how many a row")
    exact: bool = option(False, FLAG, "neighbours: try every candidate")


class _Key(NamedTuple):
    version: str
    allows_code: bool
    device: str
    is_published: bool


@dataclass(frozen=True)
class _Loaded:
    key: _Key
    overview: str
    scorer: Scorer
    index: StoredIndex | None
    linker: Linker | None


_USUAL_REASONS = 5
_loaded: list[_Loaded] = []  # the last model, once there is one
unsent_copies: list[int] = []  # a published model that has just been loaded, as a file in memory


def answer(caller: Caller, request: dict[str, Any], running_jobs: Callable[[], int]) -> None:
    """Asks for the model if it is another, then answers each group of blocks until an empty one."""
    options = _Options.of(request["options"])
    key = _Key(request["model"], request["allows_code"], options.device, request["is_published"])
    loaded = _ready(caller, key)
    if options.wanted == "overview":
        caller.say(Kind.RESULT, loaded.overview)
        return
    scorer = loaded.scorer.at(options.threshold, options.allow_unseen, options.target)
    header, *group = caller.blocks()
    layout, selection = _header(header)
    if options.wanted == "neighbours":
        work = _neighbours(scorer, options, loaded.index)
    else:
        work = _work(scorer, options, selection)
    chunks = _chunks(caller, layout, group)
    if options.wanted == "links":
        assert loaded.linker  # or finding the candidates would have failed
        chunks = map(loaded.linker.renamed, chunks)
    for chunk in scorer.watched(chunks):
        devices.share_cores(running_jobs())
        scored, details = work(chunk)
        prediction, value, confidence, outputs = scored.answers
        problems = list(scored.problems.items())
        words = {"predictions": prediction, "problems": problems, "details": details}
        caller.say(Kind.RESULT, json.dumps(words))
        numbers = np.column_stack([value, confidence, outputs]).astype(np.float64)
        wire.send(caller.line, Kind.ANSWERS, numbers.tobytes())


def _chunks(caller: Caller, layout: Layout, group: list[packed.Block]) -> Iterator[Chunk]:
    while group:
        yield packed.join(layout, group)
        group = list(caller.blocks())


def load_copy(descriptor: int) -> None:
    """Readies a spare process, from the copy that another has made of its model."""
    with Path(f"/proc/self/fd/{descriptor}").open("rb") as copy:  # at a position of its own
        _load(_Key(*json.loads(copy.readline())), copy.read())


def _ready(caller: Caller, key: _Key) -> _Loaded:
    is_loaded = bool(_loaded) and _loaded[0].key == key
    caller.say(Kind.RESULT, json.dumps({"is_loaded": is_loaded}))
    if not is_loaded:
        _loaded.clear()
        content, allows_code = caller.model()
        _load(key._replace(allows_code=allows_code), content)
        if key.is_published:
            unsent_copies.append(memory_file("model"))
            with os.fdopen(unsent_copies[-1], "wb", closefd=False) as copy:
                copy.writelines([json.dumps(_loaded[0].key).encode(), b"\n", content])
    return _loaded[0]


def _load(key: _Key, content: bytes) -> None:
    model = SentModel(content, key.allows_code).open()
    brief: dict[str, Any] = {"history": [], "layers": []}  # each request may parse it
    overview = results.for_ecl(results.overview(model) | brief)
    scorer = Scorer(model, EvaluateOptions(device=key.device))
    # The caller only claims a version. This one has been checked.
    key = key._replace(version=stored.version(content))
    index = StoredIndex(model.index) if model.index else None
    linker = Linker(model) if model.members[0].preprocessing.pairing else None
    _loaded.append(_Loaded(key, overview, scorer, index, linker))


@lru_cache(maxsize=16)
def _header(header: packed.Block) -> tuple[Layout, Selection]:
    return packed.read_header(header)[:2]


def _work(
    scorer: Scorer, options: _Options, selection: Selection
) -> Callable[[Chunk], tuple[Scored, list[str]]]:
    """What gives a chunk's answers, with any details of each row's as JSON."""
    keep, most = options.bad_rows == "keep", options.most or _USUAL_REASONS
    explainer = Explainer(scorer) if options.wanted == "reasons" else None
    intervals = Intervals(scorer, options.interval) if options.interval else None

    def reasons(piece: Chunk) -> list[dict[str, Any]]:
        return _reasons(*explain_series(scorer, piece), most)

    def work(chunk: Chunk) -> tuple[Scored, list[str]]:
        if options.wanted == "forecasts":
            more = reasons if options.explain else None
            return Scored(_no_answers(chunk), {}), forecasts.as_json(scorer, chunk, selection, more)
        if explainer:
            explained = explainer.explain(chunk, keep, has_defaults=True)
            found = _reasons(explainer.fields, explained.baselines, explained.effects, most)
            return explained.scored, list(map(results.unescaped, found))
        if intervals:
            scored, added = intervals.score(chunk, keep, has_defaults=True)
            rows = (dict(zip(added, row, strict=True)) for row in zip(*added.values(), strict=True))
            return scored, list(map(results.unescaped, rows))
        if options.wanted == "features":
            return scorer.features(chunk, options.layer, keep, has_defaults=True), []
        scored = scorer.score(chunk, keep, has_defaults=True)
        if options.wanted in ("one_hot", "links"):
            answers = scored.answers._replace(outputs=scorer.task.one_hot(scored.answers.outputs))
            return Scored(answers, scored.problems), []
        return scored, []

    return work


def _neighbours(
    scorer: Scorer, options: _Options, index: StoredIndex | None
) -> Callable[[Chunk], tuple[Scored, list[str]]]:
    if index is None:
        raise ModelError(
            "Expected a model that has an index, received one without. Give it one with "
            "model.withIndex, again if it has since been trained further or combined."
        )

    def work(chunk: Chunk) -> tuple[Scored, list[str]]:
        keep = options.bad_rows == "keep"
        found, problems = index.neighbours(scorer, chunk, options.most, options.exact, keep)
        details = [results.unescaped({"neighbours": own}) for own in found]
        return Scored(_no_answers(chunk), problems), details

    return work


def _no_answers(chunk: Chunk) -> Answers:
    blank = np.zeros(len(chunk))
    return Answers([""] * len(chunk), blank, blank, blank)


def _reasons(
    fields: list[str], baselines: Array, effects: Array, most: int
) -> list[dict[str, Any]]:
    ranked = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :most]
    effects = np.take_along_axis(effects, ranked, axis=1)
    return [
        {
            "baseline": baseline,
            "reasons": [
                {"field": fields[index], "effect": effect}
                for index, effect in zip(indexes, own, strict=True)
                if effect
            ],
        }
        for baseline, indexes, own in zip(
            baselines.tolist(), ranked.tolist(), effects.tolist(), strict=True
        )
    ]
