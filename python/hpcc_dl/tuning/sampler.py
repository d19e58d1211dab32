"""Asks Optuna what a trial should try, and whether it is doing too badly to go on."""

from collections.abc import Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from hpcc_dl.tuning.space import Dimension, Space
from hpcc_dl.tuning.trials import Trial

_RANDOM_TRIALS = 6  # before TPE has enough to learn from
_FULL_TRIALS = 2  # that finish before any is stopped


class Suggestion:
    """For one trial, from those that have ended before it."""

    def __init__(self, space: Space, method: str, number: int, ended: Sequence[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (space.options.seed * 1_000_003 + number) % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if method == "tpe":
            sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(
            sampler=sampler, pruner=optuna.pruners.MedianPruner(_FULL_TRIALS)
        )
        ranges = {dimension.name: _distribution(dimension) for dimension in space.dimensions}
        study.add_trials([_for_optuna(trial, ranges) for trial in ended if trial.state != "failed"])
        self._trial = study.ask({} if method == "grid" else ranges)
        self.point = space.grid_point(number - 1) if method == "grid" else self._trial.params

    def is_weak(self, epoch: int, cost: float) -> bool:
        """Whether its best so far is worse than the finished trials' median at this epoch."""
        self._trial.report(cost, epoch)
        return self._trial.should_prune()


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(dimension.choices)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), dimension.logarithmic)
    return FloatDistribution(dimension.low, dimension.high, dimension.logarithmic)


def _for_optuna(trial: Trial, ranges: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    is_finished = trial.state == "finished"
    return create_trial(
        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
        value=min(trial.costs) if is_finished else None,
        params=trial.point,
        distributions=ranges,
        intermediate_values=dict(enumerate(trial.costs, 1)),
    )
