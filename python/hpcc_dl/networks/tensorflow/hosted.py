"""Answers a job's requests for its networks, on TensorFlow."""

import itertools
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from hpcc_dl.errors import DeepLearningError, ModelError, OptionError, TrainingError
from hpcc_dl.networks import anatomy, keras_json
from hpcc_dl.networks.criterion import Criterion
from hpcc_dl.networks.custom import endings, keras_models, making
from hpcc_dl.networks.graph import apply, named_weights, trace
from hpcc_dl.networks.layer_fixes import patch_layers
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records import serialization
from hpcc_dl.records.columns import Array

Arrays = dict[str, Array]
Reply = tuple[Arrays, Any]


def serve(connection: Connection) -> None:
    """Returns when the job closes its end, or when training fails with batches still to come."""
    networks: dict[int, Hosted] = {}
    while True:
        try:
            arrays, request = serialization.arrays_in(connection.recv_bytes())
        except (EOFError, ConnectionError):
            return
        for unused in request["unused"]:
            networks.pop(unused, None)
        what, number, arguments = request["do"], request["network"], request["with"]
        found: Arrays = {}
        try:
            if what == "open":
                networks[number] = Hosted(**arguments)
                found, result = networks[number].description()
            else:
                given = _batches(connection) if what == "fit_steps" else arrays
                found, result = networks[number].answer(what, given, arguments)
            reply = {"result": result}
        except DeepLearningError as error:
            reply = {"error": type(error).__name__, "message": str(error)}
        except Exception:
            message = f"TensorFlow failed.\n{traceback.format_exc()}"
            reply = {"error": "WorkerError", "message": message}
        connection.send_bytes(serialization.of_arrays(found, reply))
        if what == "fit_steps" and "error" in reply:
            return


def _batches(connection: Connection) -> Iterator[Arrays]:
    return (serialization.arrays_in(message)[0] for message in iter(connection.recv_bytes, b""))


class Hosted:
    def __init__(
        self,
        stored: dict[str, Any],
        preprocessing: dict[str, Any],
        link: str | None,
        gpu: int | None,
        seed: int,
    ) -> None:
        has_gpu = gpu is not None and gpu < len(tf.config.list_physical_devices("GPU"))
        self._device = f"GPU:{gpu}" if has_gpu else "CPU:0"
        self._made, self._source = making.Made(stored, link, None, {}), None
        fitted = Preprocessing.from_json(preprocessing)
        self._task = fitted.task
        keras.utils.set_random_seed(seed)
        with tf.device(self._device):
            if "source" in stored:
                draft = making.draft(stored, fitted)
                if not isinstance(draft.body, keras.Layer):
                    raise OptionError(
                        "backend: tensorflow expected build() to return a Keras model, received "
                        f"{type(draft.body).__name__}."
                    )
                self._model, self._made = keras_models.assemble(stored, draft, fitted)
                self._source = draft.source
            else:
                self._model = keras_json.load(stored, ModelError, "The model's network")
            patch_layers(self._model)
            self._parts = anatomy.keras_parts(self._model, keras_models.trial(self._model, fitted))
        self._weights = named_weights(self._model)
        self._forward = tf.function(partial(self.raw, training=False), reduce_retracing=True)

    def description(self) -> Reply:
        last, loss = trace(self._model)[-1].layer, self._made.loss
        is_direct = type(last) is keras.layers.Dense and last.activation.__name__ == (
            self._made.link or "linear"
        )
        bias = last.bias if is_direct else None
        return self._values(), {
            "stored": self._made.stored,
            "link": self._made.link,
            "device": f"{self._device.lower().removeprefix('cpu:0') or 'cpu'} (TensorFlow)",
            "version": f"Keras fit on TensorFlow {tf.__version__}",
            "layers": [part.summary(n) for n, part in enumerate(self._parts, 1)],
            "heads": sorted(anatomy.head_positions(self._parts, self._model)),
            "trained": self._trained(),
            "bias": next((name for name, weight in self._weights.items() if weight is bias), None),
            "loss_is_by_row": loss.is_by_row if loss else None,
            "metrics": [(name, each.is_by_row) for name, each in self._made.metrics.items()],
        }

    def answer(self, what: str, given: Any, arguments: dict[str, Any]) -> Reply:
        blamed = self._source.blamed("on TensorFlow") if self._source else nullcontext()
        try:
            with tf.device(self._device), blamed:
                return getattr(self, f"_do_{what}")(given, **arguments)
        except tf.errors.ResourceExhaustedError as error:
            raise TrainingError(
                f"The network is too big for {self._device}. Try a smaller batchSize."
            ) from error

    def raw(self, inputs: Any, training: bool) -> Any:
        outputs, link = apply(self._model, inputs, training), self._made.link
        return tf.cast(endings.logits(outputs, link) if link else outputs, tf.float32)

    def _do_assign(self, weights: Arrays) -> Reply:
        for name, values in weights.items():
            self._weights[name].assign(values)
        return {}, None

    def _do_forward(self, inputs: Arrays) -> Reply:
        return _computed(self._forward(tf.nest.map_structure(tf.constant, inputs)))

    def _do_hidden(self, inputs: Arrays, position: int | None) -> Reply:
        return _computed(anatomy.hidden(self._parts, self._model, inputs, position))

    def _do_measure(self, given: Arrays, name: str | None) -> Reply:
        measure: Any = self._made.loss if name is None else self._made.metrics[name]
        return _computed(measure(tf.constant(given["raw"]), tf.constant(given["expected"])))

    def _do_freeze(self, _: Arrays, positions: list[int]) -> Reply:
        for position in positions:
            anatomy.freeze(self._parts[position - 1])
        return {}, self._trained()

    def _do_reseed(self, _: Arrays, seed: int) -> Reply:
        anatomy.reseed(anatomy.seed_generators(self._model), seed)
        return {}, None

    def _do_compile(
        self, _: Arrays, optimizer: str, settings: dict[str, Any], loss: str | None
    ) -> Reply:
        made = self._made
        criterion = Criterion(self._task, keras.ops, made.link, loss, keras.losses.get, made.loss)
        self._trainer = _Trainer(self, self._model, criterion)
        updater = keras.optimizers.get({"class_name": optimizer, "config": settings})
        updater.apply = partial(_apply_dense, updater.apply)
        self._trainer.compile(updater)
        return {}, None

    def _do_fit_steps(self, batches: Iterator[Arrays]) -> Reply:
        first = next(batches)
        kinds = {
            name: tf.TensorSpec([None, *values.shape[1:]] if values.ndim else [], values.dtype)
            for name, values in first.items()
        }
        every = itertools.chain([first], batches)
        data = tf.data.Dataset.from_generator(lambda: every, output_signature=kinds)
        self._trainer.fit(data.prefetch(2), verbose=0, shuffle=False)
        return self._values(), [float(total.result()) for total in self._trainer.metrics]

    def _values(self) -> Arrays:
        return {name: np.asarray(weight.numpy()) for name, weight in self._weights.items()}

    def _trained(self) -> list[str]:
        trained = set(map(id, self._model.trainable_weights))
        return [name for name, weight in self._weights.items() if id(weight) in trained]


class _Trainer(keras.Model):  # type: ignore[misc]
    """Gives Keras's fit the runtime's loss. A batch has its targets, weights and rate in it."""

    def __init__(self, hosted: Hosted, model: keras.Model, criterion: Criterion) -> None:
        super().__init__(name="trainer")
        self.model, self._raw, self._criterion = model, hosted.raw, criterion
        self._totals = [keras.metrics.Sum(name=name) for name in ("cost", "hits", "weight")]
        self.built = True

    @property
    def metrics(self) -> list[Any]:
        return list(self._totals)

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self._raw(inputs, training)

    def train_step(self, batch: Any) -> Any:
        inputs = dict(batch)
        self.optimizer.learning_rate.assign(inputs.pop(" rate"))
        expected, weights = inputs.pop(" expected"), inputs.pop(" weights")
        return super().train_step((inputs, expected, weights))

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool = True
    ) -> Any:
        loss = tf.reduce_mean(self._criterion.training_losses(y_pred, y) * sample_weight)
        loss += sum(tf.reduce_sum(tf.cast(extra, tf.float32)) for extra in self.losses)
        hits = self._criterion.hits(y_pred, y)
        hits = sample_weight * (1.0 if hits is None else tf.cast(hits, tf.float32))
        each = (loss * tf.cast(tf.size(hits), tf.float32), hits, sample_weight)
        for total, values in zip(self._totals, each, strict=True):
            total.update_state(values)
        return loss


def _apply_dense(update: Any, gradients: Any, weights: Any) -> None:
    """Keras squares an embedding's gradient for each use of a word, and not for their sum."""
    update([None if one is None else tf.convert_to_tensor(one) for one in gradients], weights)


def _computed(values: Any) -> Reply:
    return {"values": np.asarray(values, np.float32)}, None
