"""How a network is trained on series, where the user does not say."""

import math

from hpcc_dl.config import FitOptions
from hpcc_dl.networks import tabular

# A short, fast run with strong decay. A longer one learns each series' own past by heart.
_EPOCHS, _PATIENCE, _RATE, _DECAY = 12, 6, 0.02, 0.3


def with_recipe(options: FitOptions, scale: tabular.Scale, is_validated: bool) -> FitOptions:
    """Fills in the options that the user left unset. The rest of the recipe is that for tables."""
    if options.epochs is None:
        options = options.with_defaults(
            epochs=_EPOCHS, patience=_PATIENCE if is_validated else None
        )
    options = options.with_defaults(batch_size=min(512, 2 ** round(math.log2(3 * scale.rows**0.5))))
    if tabular.with_recipe(options, scale, is_validated).optimizer == "muon":
        options = options.with_defaults(learning_rate=_RATE, weight_decay=_DECAY)
    return tabular.with_recipe(options, scale, is_validated)
