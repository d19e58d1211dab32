"""From what a network gives to the `outputs` of a scored row, as Keras operations."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from hpcc_dl.exchange.encoding import Tensor, joined
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.tasks.targets import Labels, Reconstruction, Values


def answer(
    preprocessing: Preprocessing, encoded: Mapping[str, Tensor], given: Tensor, activation: str
) -> list[Tensor]:
    """`activation` is the one that `given` has already been through."""
    target = preprocessing.target
    if isinstance(target, Reconstruction):
        kept = [name for name, feed in preprocessing.feeds.items() if not feed.is_embedded]
        outputs, expected = _flat(given), joined([_flat(encoded[name]) for name in kept])
        return [outputs, ops.mean(ops.square(ops.subtract(outputs, expected)), axis=1)]
    if isinstance(target, Values):
        deviations, means = np.array([target.deviations, target.means], np.float32)
        return [ops.add(ops.multiply(_flat(given), deviations), means)]
    if isinstance(target, Labels) or given.shape[1] == 1:
        chances = given if activation == "sigmoid" else ops.sigmoid(given)
        is_whole = isinstance(target, Labels)
        return [chances if is_whole else joined([ops.subtract(1.0, chances), chances])]
    if activation == "sigmoid":
        return [ops.divide(given, ops.sum(given, axis=1, keepdims=True))]
    return [given if activation == "softmax" else ops.softmax(given)]


def _flat(values: Tensor) -> Tensor:
    return ops.reshape(values, (-1, int(np.prod([int(size) for size in values.shape[1:]]))))
