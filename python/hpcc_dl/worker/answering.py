"""Scores rows for the platform, with a model that stays loaded."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.models import model as stored
from hpcc_dl.records import packed
from hpcc_dl.records.layout import parse
from hpcc_dl.training import devices
from hpcc_dl.training.settings import ScoreOptions
from hpcc_dl.worker import scoring
from hpcc_dl.worker.caller import Caller

_warm: dict[tuple[str, bool, ScoreOptions], scoring.Scorer] = {}  # the last model scored with


def answer(caller: Caller, request: dict[str, Any], running_jobs: Callable[[], int]) -> None:
    """Answers each group of blocks that an END closes, until an empty one."""
    as_one_hot = request["options"].pop("one_hot", False)
    options, sent = ScoreOptions.of(request["options"]), caller.model()
    key = stored.verify(sent.content), sent.allows_code, options
    if key not in _warm:
        _warm.clear()
        _warm[key] = scoring.Scorer(sent.open(), options)
    scorer = _warm[key]
    header, *group = caller.blocks()
    layout = parse(packed.read_header(header)[0])
    while group:
        devices.share_cores(running_jobs())
        scored = scorer.score(packed.join(layout, group), options.bad_rows == "keep")
        prediction, value, confidence, outputs = scored.answers
        if as_one_hot:
            outputs = scorer.one_hot(outputs)
        words = {"predictions": prediction, "problems": list(scored.problems.items())}
        caller.say(Kind.RESULT, json.dumps(words))
        numbers = np.column_stack([value, confidence, outputs]).astype(np.float64)
        wire.send(caller.line, Kind.ANSWERS, numbers.tobytes())
        group = list(caller.blocks())
