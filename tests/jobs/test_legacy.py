import re

import pytest

from hpcc_dl.errors import OptionError
from hpcc_dl.jobs import legacy, results
from making import evaluate, fit, mlp, records

EVERY_KEY = {
    "LR": "0.05",
    "Momentum": "0.5",
    "decay": "1e-3",
    "NESTEROV": "True",
    "rho": "0.8",
    "epsilon": "None",
    "Beta_1": "0.7",
    "beta_2": "0.9",
    "amsgrad": "TRUE",
    "schedule_decay": "0.004",
    "loss_function": "Categorical_Crossentropy",
}
BETAS = {"beta1": 0.7, "beta2": 0.9}


def options(optimizer, parameters=None):
    pairs = (given.items() for given in (optimizer, parameters or {}))
    return legacy.fit_options(*([{"key": k, "value": v} for k, v in some] for some in pairs))


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ("SGD", {"optimizer": "sgd", "momentum": 0.5, "nesterov": True}),
        ("RMSprop", {"optimizer": "rmsprop", "rho": 0.8}),
        ("adagrad", {"optimizer": "adagrad"}),
        ("Adadelt", {"optimizer": "adadelta", "rho": 0.8}),
        ("Adam", {"optimizer": "adam", **BETAS, "amsgrad": True}),
        ("adamax", {"optimizer": "adamax", **BETAS}),
        ("NADAM", {"optimizer": "nadam", **BETAS, "schedule_decay": 0.004}),
    ],
)
def test_each_optimizer_takes_its_own_keys_from_all_of_them(given, own):
    found = options({"Model": given, **EVERY_KEY}, {"EPOCHS": 2})
    assert found == type(found)(
        **own,
        learning_rate=0.05,
        decay=0.001,
        loss="categorical_crossentropy",
        epochs=2,
        batch_size=128,
        schedule="constant",
        split="random",
        validation_share=0.2,
    )


@pytest.mark.parametrize(
    ("optimizer", "parameters", "complaint"),
    [
        ({"learning_rte": "1"}, {}, 'key "learning_rte" is unknown. Did you mean "learning_rate"?'),
        ({"model": "adamm"}, {}, 'Did you mean "adam"?'),
        ({"lr": "fast"}, {}, "expected a number above 0, received 'fast'"),
        ({}, {"epoch": 1}, 'Did you mean "epochs"?'),
        ({}, {"batch_size": 0}, "at least 1, received 0"),
    ],
)
def test_a_bad_key_or_value_is_refused(optimizer, parameters, complaint):
    with pytest.raises(OptionError, match=re.escape(complaint)):
        options(optimizer, parameters)


def test_the_two_lines_read_as_older_programs_expect():
    rows = {"x": [0.5, 1.5] * 10, "y": [0, 1] * 10}
    model = fit(records(rows, target="y"), mlp(), **vars(options({})))
    assert (model.provenance.validation_rows, len(model.provenance.history)) == (4, 5)
    tested = results.evaluation(evaluate(model, records(rows, target="y")))["summary"]
    trained, tested = (re.sub(r"\d\.\d+", "#", s) for s in (results.performance(model), tested))
    assert trained == "Accuracy: # | Loss: # | Validation Accuracy: # | Validation Loss: #"
    assert tested == "Test Loss: # | Test Accuracy: #"
