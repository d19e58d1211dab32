"""Turns the key and value records of `model.train` into the options of `fit`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from hpcc_dl.config import OPTIMIZER_OPTIONS, OPTIMIZERS, FitOptions
from hpcc_dl.errors import OptionError, unknown

_OPTIMIZER_KEYS = {
    "model": "optimizer",
    "lr": "learning_rate",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "loss_function": "loss",
    **{
        key: key
        for key in (
            "learning_rate",
            "momentum",
            "decay",
            "nesterov",
            "rho",
            "epsilon",
            "amsgrad",
            "schedule_decay",
        )
    },
}
_PARAMETER_KEYS = {"batch_size": "batch_size", "epochs": "epochs"}
_DEFAULTS = {
    "optimizer": "sgd",
    "batch_size": "128",
    "epochs": "5",
    "schedule": "constant",
    "split": "random",
    "validation_share": "0.2",
}
_RULES = {field.name: field.metadata["rule"] for field in dataclasses.fields(FitOptions)}

Pairs = Iterable[Mapping[str, Any]]


def fit_options(optimizer: Pairs, parameters: Pairs) -> FitOptions:
    given = {
        **_DEFAULTS,
        **_named("Optimizer key", optimizer, _OPTIMIZER_KEYS),
        **_named("Parameter key", parameters, _PARAMETER_KEYS),
    }
    if given["optimizer"] == "adadelt":
        given["optimizer"] = "adadelta"
    own = OPTIMIZERS[_RULES["optimizer"].parse("optimizer", given["optimizer"])]
    # Programs pass every key, whichever optimizer they name.
    return FitOptions.of(
        {
            name: _RULES[name].parse(name.replace("_", " "), text)
            for name, text in given.items()
            if (name in own or name not in OPTIMIZER_OPTIONS)
            and (name, text) != ("epsilon", "none")
        }
    )


def _named(kind: str, pairs: Pairs, names: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for pair in pairs:
        key = pair["key"].strip()
        if key.lower() not in names:
            raise OptionError(unknown(kind, key, names))
        found[names[key.lower()]] = str(pair["value"]).strip().lower()
    return found
