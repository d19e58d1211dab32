"""The names that the option `loss` takes: Keras's losses that compare two arrays of one shape."""

from hpcc_dl.errors import OptionError, unknown

CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy")
SQUARES = ("mean_squared_error", "mse")
DIFFERENCES = (*SQUARES, "mean_absolute_error", "mae", "huber", "log_cosh")
RATIOS = (
    *("mean_absolute_percentage_error", "mape", "mean_squared_logarithmic_error", "msle"),
    "cosine_similarity",
)
MARGINS = ("hinge", "squared_hinge", "categorical_hinge")
GENERAL = (
    *(*DIFFERENCES, *RATIOS, *MARGINS),
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_focal_crossentropy"),
    *("kl_divergence", "kld", "poisson"),
)
_OLDER_NAMES = {
    "kullback_leibler_divergence": "kl_divergence",
    "logcosh": "log_cosh",
    "cosine_proximity": "cosine_similarity",
}


def loss_name(given: str | None) -> str | None:
    """Checks the name of a loss."""
    if given is None:
        return None
    name = _OLDER_NAMES.get(given.lower(), given.lower())
    if name not in CROSS_ENTROPIES + GENERAL:
        raise OptionError(unknown("Loss", given, CROSS_ENTROPIES + GENERAL))
    return name
