"""The defaults for training an encoder that has been trained before."""

import dataclasses

from hpcc_dl.config import OPTIMIZERS, FitOptions
from hpcc_dl.networks import description

_RATE_SHARE = 0.02  # the usual rate would wipe out what the encoder knows
_EPOCHS, _BATCH_SIZE = 4, 16


def with_defaults(options: FitOptions, network_text: str) -> FitOptions:
    """Leaves the options as they are for any network that is not fine-tuned."""
    whole = description.read(network_text).foreign or {}
    if whole.get("type") != "pretrained" or not whole.get("tune"):
        return options
    usual_rate = OPTIMIZERS[options.optimizer]["learning_rate"]
    return dataclasses.replace(
        options,
        learning_rate=options.learning_rate or _RATE_SHARE * usual_rate,
        epochs=options.epochs or _EPOCHS,
        batch_size=options.batch_size or _BATCH_SIZE,
    )
