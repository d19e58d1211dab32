"""The options of training and scoring: their names, defaults and checks."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any

from hpcc_dl.errors import OptionError, unknown
from hpcc_dl.options import (
    COUNT,
    FLAG,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SHARE,
    TEXT,
    Options,
    Rule,
    one_of,
    option,
    whole,
)

_ADAM = {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-7}
# Each optimizer's own options, with their defaults.
OPTIMIZERS: dict[str, dict[str, float | bool]] = {
    "sgd": {"learning_rate": 0.01, "momentum": 0.0, "nesterov": False},
    "rmsprop": {"learning_rate": 0.001, "rho": 0.9, "epsilon": 1e-7},
    "adagrad": {"learning_rate": 0.01, "epsilon": 1e-7},
    "adadelta": {"learning_rate": 1.0, "rho": 0.95, "epsilon": 1e-7},
    "adam": {**_ADAM, "amsgrad": False},
    "adamw": {**_ADAM, "amsgrad": False},
    "adamax": {**_ADAM, "learning_rate": 0.002},
    "nadam": {**_ADAM, "schedule_decay": 1.0},
    "muon": {**_ADAM, "momentum": 0.95},
}
_WEIGHT_DECAYS = {"adamw": 0.004, "muon": 0.004}  # the others have none unless it is given
OPTIMIZER_OPTIONS = sorted({name for own in OPTIMIZERS.values() for name in own})
METRICS = (
    "loss",
    "accuracy",
    "precision",
    "recall",
    "f1",
    "roc_auc",
    "pr_auc",
    "mae",
    "rmse",
    "r2",
    "deviance",
    "gini",
    "mase",
)
LOWER_IS_BETTER = ("loss", "mae", "rmse", "deviance", "mase")

# What the option `loss` may name: those of Keras's losses that compare two arrays of one shape.
CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy")
SQUARED_LOSSES = ("mean_squared_error", "mse")
DIFFERENCE_LOSSES = (*SQUARED_LOSSES, "mean_absolute_error", "mae", "huber", "log_cosh")
RATIO_LOSSES = (
    *("mean_absolute_percentage_error", "mape", "mean_squared_logarithmic_error", "msle"),
    "cosine_similarity",
)
MARGIN_LOSSES = ("hinge", "squared_hinge", "categorical_hinge")
GENERAL_LOSSES = (
    *(*DIFFERENCE_LOSSES, *RATIO_LOSSES, *MARGIN_LOSSES),
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_focal_crossentropy"),
    *("kl_divergence", "kld", "poisson"),
)
COUNT_LOSSES = ("poisson", "gamma", "tweedie")  # each of which is a task too
_LOSSES = tuple(dict.fromkeys(CROSS_ENTROPIES + GENERAL_LOSSES + COUNT_LOSSES))
_OLDER_LOSS_NAMES = {
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
    "cosine_proximity": "cosine_similarity",
}

_DEVICE = one_of("auto", "cpu", "gpu")
_DEVICE_MEANING = "where to run; auto is a GPU when there is one"
_POWER = Rule(float, "a number above 1 and below 2", lambda power: 1 < power < 2)
_STEPS_WANTED = 4_000
_NAME = Rule(
    str,
    "a name of up to 100 letters, digits, dots, dashes and underscores",
    lambda name: bool(re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII)),
)
# The options that belong to some strategies alone.
_STRATEGIES_OF = {
    "compress": ("sync",),
    "sync_every": ("local", "elastic"),
    "staleness": ("server",),
    "weight_average": ("sync", "local", "elastic"),
}


@dataclass(frozen=True)
class FitOptions(Options):
    epochs: int | None = option(None, COUNT, "passes over the data (default: by its size)")
    batch_size: int | None = option(None, COUNT, "rows a step (default: by the data's size)")
    optimizer: str = option(
        "auto", one_of("auto", *OPTIMIZERS), "auto is muon for the tabular network, or else adam"
    )
    learning_rate: float | None = option(
        None, POSITIVE, "the starting rate (default: by optimizer)"
    )
    seed: int = option(
        0, whole(0, 2**32 - 1), "decides the split, the shuffle and the first weights"
    )
    schedule: str = option(
        "cosine", one_of("cosine", "linear", "plateau", "constant"), "how the rate falls"
    )
    loss: str | None = option(
        None, TEXT, "poisson, gamma, tweedie or a Keras loss (default: by task)"
    )
    split: str | None = option(
        None, one_of("random", "stratified", "grouped", "time"), "how validation rows are chosen"
    )
    split_by: str | None = option(None, TEXT, "the field of a grouped or time split")
    validation_share: float | None = option(
        None, SHARE, "the share of rows held out (default: 0.1)"
    )
    monitor: str = option(
        "loss", one_of(*METRICS), "the validation metric that early stopping watches"
    )
    patience: int | None = option(None, COUNT, "stop after this many epochs that are no better")
    minutes: float | None = option(None, POSITIVE, "a time budget for training")
    class_weights: str = option("", TEXT, "'balanced', or weights such as 'yes: 10, no: 1'")
    threshold: float | None = option(None, PROBABILITY, "the least probability that is positive")
    device: str = option("auto", _DEVICE, _DEVICE_MEANING)
    decay: float = option(0.0, NOT_NEGATIVE, "divides the rate by 1 + decay * step")
    momentum: float | None = option(None, SHARE, "sgd, muon: the momentum")
    nesterov: bool | None = option(None, FLAG, "sgd: use Nesterov's momentum")
    rho: float | None = option(None, SHARE, "rmsprop, adadelta: the running averages' decay")
    epsilon: float | None = option(None, POSITIVE, "all but sgd: guards against dividing by zero")
    beta1: float | None = option(None, SHARE, "adam and its kin: the first moment's decay")
    beta2: float | None = option(None, SHARE, "adam and its kin: the second moment's decay")
    amsgrad: bool | None = option(None, FLAG, "adam, adamw: use AMSGrad")
    schedule_decay: float | None = option(None, NOT_NEGATIVE, "nadam: how fast momentum warms up")
    freeze: str = option("", TEXT, "layers to leave as they are: names, positions, or 'body'")
    backend: str | None = option(None, one_of("torch", "tensorflow"), "what Keras runs on")
    augment: str = option("", TEXT, "random changes to images, such as 'flip, rotate: 15'")
    bad_rows: str = option(
        "fail",
        one_of("fail", "skip", "keep"),
        "skip leaves bad rows out; keep trains on outlying targets",
    )
    hold: str = option(
        "auto",
        one_of("auto", "stream", "cache", "preload", "shared"),
        "how the rows are held; auto goes by free memory",
    )
    workers: int | None = option(
        None, whole(1, 4_096), "how many train (default: as many as are faster)"
    )
    strategy: str = option(
        "sync", one_of("sync", "local", "elastic", "server"), "how workers combine their updates"
    )
    compress: bool | None = option(None, FLAG, "sync: send gradients in 16 bits")
    sync_every: int | None = option(
        None, COUNT, "local, elastic: steps between exchanges (default: 32)"
    )
    staleness: int | None = option(
        None, COUNT, "server: the most steps that a gradient may lag (default: 4 a worker)"
    )
    timeout: float = option(120.0, POSITIVE, "seconds after which a silent worker fails the run")
    checkpoint: str | None = option(None, _NAME, "a name to save the run under, and resume it by")
    checkpoint_steps: int | None = option(None, COUNT, "steps between checkpoints")
    checkpoint_minutes: float | None = option(
        None, POSITIVE, "minutes between checkpoints (default: 5, unless steps are given)"
    )
    precision: str = option(
        "auto", one_of("auto", "float32", "bfloat16", "float16"), "auto goes by the hardware"
    )
    weight_decay: float | None = option(
        None, NOT_NEGATIVE, "shrinks weights by this times the rate (adamw, muon: 0.004)"
    )
    clip_norm: float | None = option(None, POSITIVE, "the most that the gradients' norm may be")
    warmup: float | None = option(
        None, SHARE, "the share of the run over which the rate rises from 0"
    )
    label_smoothing: float = option(0.0, SHARE, "the share of a label spread over all classes")
    weight_average: float | None = option(
        None, SHARE, "keep a moving average of the weights, which decays by this, such as 0.99"
    )
    power: float | None = option(
        None, _POWER, "tweedie: the variance grows as the mean to this power (default: 1.5)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in OPTIMIZER_OPTIONS:
            if getattr(self, name) is not None and name not in OPTIMIZERS[self.usual_optimizer]:
                owners = ", ".join(key for key, own in OPTIMIZERS.items() if name in own)
                raise OptionError(
                    f"{name} is an option of {owners}, but the optimizer is {self.usual_optimizer}."
                )
        for name, strategies in _STRATEGIES_OF.items():
            if getattr(self, name) and self.strategy not in strategies:
                raise OptionError(
                    f"{name.replace('_', ' ')} is an option of {', '.join(strategies)}, but the "
                    f"strategy is {self.strategy}."
                )
        if (self.checkpoint_steps or self.checkpoint_minutes) and not self.checkpoint:
            raise OptionError("checkpoint: expected a name to go with its steps or minutes.")
        if (self.split in ("grouped", "time")) != (self.split_by is not None):
            raise OptionError(
                "split by: expected a field with the split grouped or time, and only then. "
                f"Received the split {self.split!r} and the field {self.split_by!r}."
            )

    @property
    def usual_optimizer(self) -> str:
        """The one that is named, or else the one for a network that has no recipe of its own."""
        return "adam" if self.optimizer == "auto" else self.optimizer

    def with_defaults(self, **defaults: Any) -> "FitOptions":
        """Fills in those of these options that are unset."""
        unset = {k: value for k, value in defaults.items() if getattr(self, k) in (None, "auto")}
        return dataclasses.replace(self, **unset)

    @property
    def steps_between_syncs(self) -> int:
        # An elastic exchange goes only half way, so workers drift as far in half the steps.
        return self.sync_every or (16 if self.strategy == "elastic" else 32)

    @property
    def seconds_between_checkpoints(self) -> float:
        return 60 * (self.checkpoint_minutes or (math.inf if self.checkpoint_steps else 5))

    def settled(self, training_rows: int, is_validated: bool) -> "FitOptions":
        """Fills in the defaults that depend on the optimizer and on the data's size."""
        if not is_validated and (
            self.patience or self.monitor != "loss" or self.schedule == "plateau"
        ):
            raise OptionError(
                "patience, monitor and the plateau schedule need validation rows. There are none."
            )
        batch_size = self.batch_size or min(
            512, max(16, 2 ** round(math.log2(training_rows) / 2 - 1))
        )
        epochs = self.epochs or min(
            200, max(10, _STEPS_WANTED // math.ceil(training_rows / batch_size))
        )
        stops_early = is_validated and (self.epochs is None or self.monitor != "loss")
        return self.with_defaults(
            batch_size=batch_size,
            epochs=epochs,
            patience=max(3, epochs // 4) if stops_early else None,
            optimizer=self.usual_optimizer,
            weight_decay=_WEIGHT_DECAYS.get(self.optimizer, 0.0),
            warmup=0.0,
            weight_average=0.0,
            **OPTIMIZERS[self.usual_optimizer],
        )


@dataclass(frozen=True)
class EvaluateOptions(Options):
    threshold: float | None = option(None, PROBABILITY, "overrules the model's own threshold")
    device: str = option("auto", _DEVICE, _DEVICE_MEANING)
    allow_unseen: str = option(
        "", TEXT, "fields whose values may nearly all be new; '*' also answers rows with none known"
    )
    target: str = option("", TEXT, "which of the model's several targets")


@dataclass(frozen=True)
class ScoreOptions(EvaluateOptions):
    bad_rows: str = option(
        "fail", one_of("fail", "keep"), "keep returns a bad row with its problem, and no prediction"
    )


@dataclass(frozen=True)
class IntervalOptions(ScoreOptions):
    interval: float | None = option(
        None,
        Rule(float, "a coverage above 0 and below 1, such as 0.9", lambda share: 0 < share < 1),
        "adds low and high, or a set of classes, that hold this share of the true values",
    )


def loss_name(given: str | None) -> str | None:
    """Checks the name of a loss."""
    if given is None:
        return None
    name = _OLDER_LOSS_NAMES.get(given.lower(), given.lower())
    if name not in _LOSSES:
        raise OptionError(unknown("Loss", given, _LOSSES))
    return name
