"""The jobs that take all their inputs, and then answer once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from hpcc_dl.cluster import spawn
from hpcc_dl.cluster.rendezvous import World, listen
from hpcc_dl.config import EvaluateOptions, FitOptions
from hpcc_dl.embed import wire
from hpcc_dl.embed.wire import Kind
from hpcc_dl.inference.scorer import Scorer, with_threshold
from hpcc_dl.jobs import fit, legacy, results
from hpcc_dl.jobs.cross_validate import cross_validate
from hpcc_dl.jobs.describe import describe
from hpcc_dl.matching.encoders import untrained
from hpcc_dl.matching.linking import Linker
from hpcc_dl.matching.nearest import nearest
from hpcc_dl.matching.settings import LinkOptions, NearestOptions
from hpcc_dl.matching.stored_index import with_index
from hpcc_dl.matching.vectors import Vectoriser
from hpcc_dl.models import combining
from hpcc_dl.models.model import Model, version
from hpcc_dl.records.ecl import packed
from hpcc_dl.records.selection import Selection
from hpcc_dl.records.source import Records
from hpcc_dl.tuning.settings import FoldOptions, SearchOptions
from hpcc_dl.tuning.space import Space
from hpcc_dl.worker.caller import Caller, SentModel


@dataclass(frozen=True)
class _Asked:
    caller: Caller
    network: str
    options: dict[str, Any]
    workunit: str
    models: list[SentModel]  # an empty one stands for none
    validation: Records | None
    given: Records | None
    world: World | None  # among the workers, where the job runs on several

    @property
    def data(self) -> Records:
        return self.given or Records(Selection(), [])

    @property
    def queries(self) -> Records:
        """A search has these in the place of rows to validate on."""
        return self.validation or Records(Selection(), [])

    def model(self) -> Model:
        return self.models[0].open()

    def encoder(self) -> Model:
        return untrained(self.network, self.workunit) if self.network else self.model()


def answer(caller: Caller, request: dict[str, Any]) -> None:
    asked = _Asked(
        caller,
        request["network"] or "",
        request["options"],
        request["workunit"] or "",
        caller.models() or [SentModel(b"", False)],
        packed.read_blocks(list(caller.blocks())),
        packed.read_blocks(caller.blocks()),
        _world(*request["place"]) if "place" in request else None,
    )
    found = _JOBS[request["job"]](asked)
    if isinstance(found, Model):
        caller.give(found)
    elif found is not None:  # of several workers, only one has anything to give
        caller.result(found)
    wire.send(caller.line, Kind.END)


def _world(rank: int, size: int, host: str, port: int) -> World:
    return World(rank, size, host, port, None if rank else listen(host, port))


def _fit(asked: _Asked, options: FitOptions) -> Model | None:
    return fit.fit(
        *(asked.network, asked.data, options, asked.caller, asked.validation),
        start_from=asked.model() if asked.models[0].content else None,
        workunit=asked.workunit,
        world=asked.world,
    )


def _search(asked: _Asked) -> Model | None:
    from hpcc_dl.jobs import search  # Optuna is slow to load, and few jobs need it

    dimensions, how = asked.options.pop("space"), SearchOptions.of(asked.options.pop("search"))
    space = Space.of(dimensions, asked.network, FitOptions.of(asked.options))
    return search.search(
        space, how, asked.data, asked.caller, asked.validation, asked.workunit, asked.world
    )


def _folds(asked: _Asked) -> dict[str, Any] | None:
    folds = FoldOptions.of({name: asked.options.pop(name) for name in ("folds", "sample_rows")})
    options = FitOptions.of(asked.options)
    rows = cross_validate(asked.network, asked.data, folds, options, asked.caller, asked.world)
    return {"folds": rows} if rows else None


def _describe(asked: _Asked) -> dict[str, Any] | None:
    with spawn.connected(asked.world, FitOptions(device="cpu"), asked.caller) as comm:
        fields = describe(asked.data, comm)
    return {"fields": fields} if fields else None


def _nearest(asked: _Asked) -> dict[str, Any]:
    options, caller = NearestOptions.of(asked.options), asked.caller
    with spawn.connected(asked.world, FitOptions(device=options.device), caller) as comm:
        vectoriser = Vectoriser(Scorer(asked.encoder(), options), options, has_defaults=True)
        queries = vectoriser.of_side("queries", asked.queries.chunks, comm, caller)
        candidates = vectoriser.of_side("candidates", asked.data.chunks, comm, caller)
        caller.give_rows(nearest(queries, candidates, options, comm, caller))
    return {"most": options.most}


def _index(asked: _Asked) -> Model | None:
    key, options = asked.options.pop("key"), NearestOptions.of(asked.options)
    with spawn.connected(asked.world, FitOptions(device=options.device), asked.caller) as comm:
        return with_index(asked.encoder(), asked.data.chunks, key, options, comm, asked.caller)


def _candidates(asked: _Asked) -> dict[str, Any]:
    is_alone, options = asked.options.pop("is_alone"), LinkOptions.of(asked.options)
    with spawn.connected(asked.world, FitOptions(device="cpu"), asked.caller) as comm:
        right = list(asked.data.chunks)
        left = None if is_alone else list(asked.queries.chunks)
        asked.caller.give_rows(Linker(asked.model()).candidates(left, right, options, comm))
    return {"most": options.candidates}


def _combine(how: Callable[[list[Model], str], Model], asked: _Asked) -> Model:
    return how([sent.open() for sent in asked.models], asked.workunit)


def _inspect(asked: _Asked) -> dict[str, Any]:
    return results.overview(asked.model()) | {"version": version(asked.models[0].content)}


def _threshold(asked: _Asked) -> Model:
    options = EvaluateOptions.of(asked.options)
    return with_threshold(asked.model(), options.threshold, options.target)


_JOBS: dict[str, Callable[[_Asked], Model | dict[str, Any] | None]] = {
    "fit": lambda asked: _fit(asked, FitOptions.of(asked.options)),
    "train": lambda asked: _fit(asked, legacy.fit_options(**asked.options)),
    "search": _search,
    "folds": _folds,
    "ensemble": partial(_combine, combining.ensemble),
    "average": partial(_combine, combining.average),
    "inspect": _inspect,
    "inspection": lambda asked: results.inspection(asked.model()),
    "threshold": _threshold,
    "summary": lambda asked: {"layers": fit.preview(asked.network, asked.given)},
    "describe": _describe,
    "nearest": _nearest,
    "index": _index,
    "candidates": _candidates,
}
