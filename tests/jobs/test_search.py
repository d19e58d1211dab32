import os
import re
import signal
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from hpcc_dl.cli.main import main
from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError, TrainingError
from hpcc_dl.jobs import search as search_job
from hpcc_dl.models.model import from_bytes
from hpcc_dl.networks import build
from hpcc_dl.tuning.sampler import Suggestion
from hpcc_dl.tuning.settings import SearchOptions
from hpcc_dl.tuning.space import Space
from hpcc_dl.tuning.trials import Trial, TrialStore
from making import Log, evaluate, fit, mlp, network, own, records, weights
from processes import attempt, together

FIXTURES = Path(__file__).parents[1] / "fixtures"


def ring(seed=0):
    a, b = np.random.default_rng(seed).normal(size=(2, 300))
    return {"a": a, "b": b, "y": (a**2 + b**2 > 1.4).astype(int)}


def data(seed=0):
    return records(ring(seed), target="y")


def choice(name, *choices):
    return {"name": name, "choices": choices}


def between(name, low, high, logarithmic=False):
    return {"name": name, "low": low, "high": high, "logarithmic": logarithmic}


GRID = [choice("learningRate", "0.05", "1e-6"), choice("hidden", "16", "8, 8")]


def search(dimensions, described="", world=None, log=None, options=(), **settings):
    space = Space.of(
        dimensions, described, FitOptions(**{"epochs": 4, "batch_size": 64, **dict(options)})
    )
    settings = SearchOptions(**{"method": "grid", **settings})
    rows, validation = own(data(), world), own(data(1), world)
    return search_job.search(space, settings, rows, log or Log(), validation, world=world)


def column(model, name):
    return [row[name] for row in sorted(model.provenance.leaderboard, key=lambda row: row["trial"])]


def test_the_best_trial_is_what_fit_gives_with_its_settings():
    options = {"epochs": 4, "batch_size": 64, "loss": "categorical_crossentropy"}  # not calibrated
    best = search(GRID, options=options, finish_all=True)
    by_hand = [
        fit(data(), mlp(*hidden), data(1), **options, patience=4, learning_rate=rate)
        for hidden in ([16], [8, 8])
        for rate in (0.05, 1e-6)
    ]
    losses = [evaluate(model, data(1))["loss"] for model in by_hand]

    assert column(best, "score") == pytest.approx(losses)
    assert column(best, "settings")[3] == "learning rate: 1e-6; hidden: 8, 8"
    assert [row["score"] for row in best.provenance.leaderboard] == sorted(column(best, "score"))
    assert (weights(best) == weights(by_hand[np.argmin(losses)])).all()


def test_without_a_space_the_tabular_network_is_searched_but_for_what_is_given():
    best = search([], options={"epochs": 1, "weight_decay": 0.5}, method="random", trials=2)

    for settings in column(best, "settings"):
        assert re.fullmatch("hidden: [^;]+; dropout: [^;]+; learning rate: [^;]+", settings)
    assert best.provenance.layers[-2]["name"] == "mean_of_members"


def test_networks_with_and_without_bins_can_be_compared():
    tabular = network({"type": "tabular", "hidden": [4]})

    best = search([choice("network", mlp(4), tabular)], options={"epochs": 1})

    assert column(best, "state") == ["finished"] * 2


def test_a_recipe_can_be_searched_under_its_names_in_ecl():
    names = ("weightDecay", "clipNorm", "warmup", "labelSmoothing", "weightAverage")
    best = search([choice("optimizer", "muon"), *(choice(name, "0.25") for name in names)], mlp(8))

    names = ("weight_decay", "clip_norm", "warmup", "label_smoothing", "weight_average")
    options = {"epochs": 4, "batch_size": 64, "patience": 4, **dict.fromkeys(names, 0.25)}
    by_hand = fit(data(), mlp(8), data(1), optimizer="muon", **options)
    assert (weights(best) == weights(by_hand)).all()


def test_weak_trials_are_stopped_and_a_failed_one_gives_its_reason():
    rates = choice("learning_rate", "0.3", "0.2", "1e-9", "1e38")
    best = search([rates, choice("optimizer", "sgd")], mlp(8))

    assert column(best, "state") == ["finished", "finished", "stopped", "failed"]
    assert column(best, "epochs") == [4, 4, 1, 0]
    assert "may be too high for sgd" in best.provenance.leaderboard[-1]["reason"]


def test_a_search_in_which_all_fail_says_why():
    with pytest.raises(TrainingError, match=r"All 1 trials failed.* too high for sgd"):
        search([choice("learning_rate", "1e38"), choice("optimizer", "sgd")], mlp(8))


def test_two_workers_share_the_same_trials():
    space = [between("learning-rate", 1e-4, 0.1, True), between("batch_size", 16, 64)]
    settings = {"method": "random", "trials": 6, "finish_all": True}
    two, nothing = together(2, lambda world, log: search(space, mlp(8), world, log, **settings))
    one = search(space, mlp(8), **settings)

    assert (set(column(two, "worker")), nothing) == ({1, 2}, None)
    assert len(set(column(one, "settings"))) == 6
    assert column(two, "settings") == column(one, "settings")
    assert weights(two) == pytest.approx(weights(one), abs=1e-5)


def test_too_many_rows_are_sampled_alike_on_any_workers_and_the_model_says_so():
    columns = ring()
    columns["y"][-3:] = 2
    space = Space.of(GRID[:1], mlp(8), FitOptions(epochs=2, bad_rows="keep"))

    def work(world, log):
        rows = own(records(columns, 70, target="y"), world)
        return search_job.search(
            space, SearchOptions("grid", sample_rows=100), rows, log, world=world
        )

    (two, _), one = together(2, work), work(None, log := Log())

    assert log.warnings[0].startswith("Using a sample of 102 of the 300 rows")
    assert two.provenance.warnings == log.warnings
    assert two.provenance.training_rows + two.provenance.validation_rows == 99 + 3
    assert weights(two) == pytest.approx(weights(one), abs=1e-5)


def test_tpe_closes_in_on_the_best_value():
    space = Space.of([between("learning_rate", 1e-6, 1.0, True)], "", FitOptions())

    def distances(method):
        trials = []
        for number in range(1, 41):
            point = Suggestion(space, method, number, trials).point
            cost = abs(np.log10(point["learning_rate"]) + 2)
            trials.append(Trial(number, point, "finished", [cost], 0, 1))
        return np.median([trial.costs[0] for trial in trials[20:]])

    assert distances("tpe") < distances("random") / 2


def test_a_plain_set_of_networks_is_searched_for_the_highest_accuracy():
    space = [choice("network", mlp(), mlp(32)), choice("learning_rate", "0.05")]
    best = search(space, options={"monitor": "accuracy"})
    assert best.provenance.leaderboard[0]["settings"] == "network: 2; learning rate: 0.05"
    assert best.provenance.leaderboard[0]["score"] == evaluate(best, data(1))["accuracy"]


def test_the_time_budget_ends_the_search():
    best = search(GRID, options={"minutes": 1e-9})
    assert (column(best, "epochs"), column(best, "reason")) == ([1], ["The time was up."])


def test_an_interrupted_search_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    options, log, post = {"checkpoint": "hunt"}, Log(), TrialStore.post

    def killed(*_):
        def deadly(trial_store, trial):
            return (
                os.kill(os.getpid(), signal.SIGKILL)
                if trial.number == 4
                else post(trial_store, trial)
            )

        monkeypatch.setattr(TrialStore, "post", deadly)
        search(GRID, options=options)

    assert attempt(1, killed) == ["killed"]
    resumed, unbroken = search(GRID, log=log, options=options), search(GRID)

    assert log.notes[0] == 'Resuming the search "hunt" after 3 trials'
    assert [note[:7] for note in log.notes if note.startswith("Trial")] == ["Trial 4"]
    assert column(resumed, "score") == pytest.approx(column(unbroken, "score"))
    assert weights(resumed) == pytest.approx(weights(unbroken), abs=1e-6)
    with pytest.raises(OptionError, match="but it was made with space"):
        search(GRID[::-1], options=options)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_search_still_resumes(version, tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    (tmp_path / "hunt").mkdir()
    (tmp_path / "hunt/search.json").write_bytes((FIXTURES / f"search-{version}.json").read_bytes())
    log = Log()
    best = search(GRID, log=log, options={"checkpoint": "hunt"})
    assert (log.notes[0][-14:], column(best, "trial")) == ("after 4 trials", [1, 2, 3, 4])


def test_a_search_that_began_with_an_mlp_for_no_network_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCC_DL_CHECKPOINTS", str(tmp_path))
    rates, options = [choice("learningRate", "0.003")], {"checkpoint": "hunt"}
    with monkeypatch.context() as patch:
        patch.setattr(build, "is_table", lambda *_: False)
        first = search(rates, options=options)

    assert weights(search(rates, options=options)) == pytest.approx(weights(first), abs=1e-6)


TWO_INPUTS = network({"type": "input", "fields": "a"}, {"type": "Dense", "units": 2})


@pytest.mark.parametrize(
    ("dimensions", "described", "message"),
    [
        ([], mlp(4), "expected a choice or a range to search, received none"),
        ([choice("hidden")], "", 'expected some choices for "hidden"'),
        ([choice("hiden", "4")], "", 'Did you mean "hidden"'),
        ([choice("batchSize", "4"), choice("batch_size", "8")], "", '"batch_size" once'),
        ([choice("batchSize", "4", "0")], "", "batch size: expected a whole number"),
        ([choice("activation", "rellu")], "", 'Did you mean "relu"'),
        ([choice("momentum", "0.9")], "", "momentum is no option of adam"),
        ([choice("filters", "8")], mlp(4), '"filters" is unknown'),
        ([choice("dropout", "0.1")], network({"type": "Dense", "units": 2}), "one ready-made"),
        ([choice("network", mlp(4))], mlp(4), "received both"),
        ([choice("network", mlp(4), TWO_INPUTS)], "", "networks with the same inputs"),
        ([between("dropout", 0.5, 0.1)], "", "expected low < high"),
        (
            [between("dropout", 0.5, 1.5)],
            "",
            "dropout: expected a number of at least 0 and below 1",
        ),
        ([between("decay", 0, 1, True)], "", "expected 0 < low < high"),
        ([between("hidden", 1, 9)], "", 'expected choices for "hidden"'),
        ([between("decay", 0, 1)], "", 'a grid needs choices, but "decay" is a range'),
    ],
)
def test_an_empty_or_contradictory_space_is_refused(dimensions, described, message):
    with pytest.raises(OptionError, match=message):
        search(dimensions, described)


def test_the_command_writes_the_best_model_and_prints_the_leaderboard(tmp_path, capsys):
    pyarrow.csv.write_csv(pa.table(ring()), tmp_path / "ring.csv")
    flags = "--target y --epochs 2 --trials 3 --choice hidden 4 8,8 --between decay 1e-3 0.1 log"

    assert (
        main(["tune", str(tmp_path / "ring.csv"), *flags.split(), "--out", str(tmp_path / "m")])
        == 0
    )

    header, first, *rest = capsys.readouterr().out.splitlines()
    best = from_bytes((tmp_path / "m").read_bytes()).provenance.leaderboard[0]
    assert (header.split()[:3], len(rest)) == (["trial", "settings", "score"], 2)
    assert best["settings"] in first


def test_networks_are_compared_by_the_one_loss_that_they_were_compiled_with():
    def compiled(loss, activation="sigmoid"):
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, activation)])
        model.compile(loss=loss)
        return model.to_json()

    alike = choice("network", compiled("hinge"), compiled("hinge", None))
    assert search([alike], options={"epochs": 1}).provenance.options["loss"] == "hinge"
    with pytest.raises(OptionError, match="compiled with one loss"):
        search([choice("network", compiled("hinge"), compiled("mse"))])
