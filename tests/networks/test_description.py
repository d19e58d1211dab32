"""What a description builds, and how a bad one is refused."""

import json
import re

import keras
import numpy as np
import pytest
from keras import layers

from hpcc_dl.config import FitOptions
from hpcc_dl.errors import OptionError
from hpcc_dl.jobs.fit import preview
from hpcc_dl.jobs.training_job import check_request
from making import fit, mlp, network, records, score

CONV = {"type": "Conv2D", "filters": 2, "kernel_size": [3]}


def dense(units, activation=None, **more):
    return {"type": "Dense", "units": units, "activation": activation, **more}


def own(*parts, shape=(16,)):
    return keras.Sequential([keras.Input(shape), *parts]).to_json()


def images(side=4, classes=3):
    pixels = np.random.default_rng(0).integers(0, 256, (30, side**2), np.uint8)
    columns = {"image": [row.tobytes() for row in pixels], "y": [f"c{n}" for n in range(classes)]}
    columns["y"] *= 30 // classes
    return records(columns, target="y", roles=f"image: pixels[{side}, {side}, 1]")


def test_an_mlp_has_each_hidden_size_once():
    found = preview(mlp(512, 256, activations=["relu", "softmax"], sizes=[784, 10]), None)
    sized = [(layer.shape, layer.parameters) for layer in found if layer.kind == "Dense"]
    assert sized == [([512], 785 * 512), ([256], 513 * 256), ([10], 257 * 10)]
    assert [layer.kind for layer in found].count("Dropout") == 2


def test_images_get_a_cnn_when_no_network_is_named():
    found = preview("", images(side=9))
    assert [layer.shape[:2] for layer in found if layer.kind == "MaxPooling2D"] == [[5, 5], [3, 3]]
    assert found[-1].shape == [3]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            mlp(4, activations=["rleu", "softmax"]),
            'Activation "rleu" is unknown. Did you mean "relu"',
        ),
        (network(dense(3, "sofmax")), 'Did you mean "softmax"'),
        (network({"type": "Dens"}), 'Did you mean "Dense"'),
        (network({"type": "Dense", "unit": 3}), 'Did you mean "units"'),
        (network(dense(0)), "Layer 1 (Dense): units: expected a whole number of at least 1"),
        (network({"type": "Dropout", "rate": 1}), "below 1, received 1.0"),
        (mlp(4, sizes=[15, 3]), "takes rows of shape [15], but the records give [4, 4, 1]"),
        (mlp(4, sizes=[16, 5]), "gives rows of shape [5], but the multiclass target needs [3]"),
        (network(CONV, CONV), "Layer 2 (Conv2D) does not fit its input of shape [2, 2, 2]"),
        (network(CONV, dense(3)), "Flatten before the last dense layer"),
        ("[1, 2", "expected the result of model.mlp"),
        ('{"format": 2, "layers": []}', "of format 2, and this runtime reads up to format 1"),
        ('{"class_name": "Sequential", "keras_version": "2.2.4"}', "received Keras 2.2.4"),
        (keras.Sequential([layers.Dense(3)]).to_json(), "Start it with keras.Input"),
        (own(layers.Dense(3)).replace('"Dense"', '"Dunce"'), "Keras cannot build it"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_network_is_refused(text, complaint):
    with pytest.raises(OptionError, match=re.escape(complaint)):
        fit(images(), text, epochs=1)


def test_a_softmax_of_one_output_is_refused():
    with pytest.raises(OptionError, match="expected sigmoid for a binary target of 1 output"):
        fit(images(classes=2), mlp(2, activations=["relu", "softmax"], sizes=[0, 1]))


def test_an_embedding_too_small_for_the_vocabulary_is_refused():
    data = records({"w": [[1, 2, 3, 4, 5]] * 20, "y": [0, 1] * 10}, target="y", roles="w: tokens")
    text = own(layers.Embedding(3, 2), layers.GlobalMaxPooling1D(), layers.Dense(2), shape=(None,))
    with pytest.raises(OptionError, match="embeds 3 codes"):
        fit(data, text)


class Doubler(keras.Layer):
    def call(self, values):
        return values * 2


def halve(values):
    return values / 2


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: layers.Lambda(lambda values: values * 2), "Lambda"),
        (lambda: layers.Lambda(keras.ops.square), "Lambda"),
        (Doubler, "Doubler"),
        (lambda: layers.Dense(3, halve), "halve"),
    ],
)
@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_json_that_needs_code_is_refused(make, name):
    with pytest.raises(OptionError, match=f'expected Keras\'s own layers, received "{name}"'):
        preview(own(make()), None)


@pytest.mark.parametrize(
    "part",
    [
        {"class_name": "layers.Lambda", "config": {}},
        {"class_name": "function", "config": "utils.normalize"},
    ],
)
def test_a_name_that_holds_its_own_module_is_refused(part):
    described = json.loads(own(layers.Dense(3)))
    described["config"]["layers"][1]["config"]["activation"] = {"module": "keras", **part}
    with pytest.raises(OptionError, match="expected Keras's own layers"):
        preview(json.dumps(described), None)


def test_a_foreign_module_is_refused():
    described = json.loads(own(layers.Dense(3)))
    described["config"]["layers"][1]["module"] = "keras_extras.layers"
    with pytest.raises(OptionError, match="expected Keras's own layers"):
        preview(json.dumps(described), None)


def test_a_rich_keras_model_trains():
    given = keras.Input((4, 4))
    steps = layers.LayerNormalization()(given + layers.MultiHeadAttention(1, 2)(given, given))
    last = layers.GRU(3, kernel_regularizer="l1", kernel_constraint="non_neg")(steps[:, 1:])
    text = keras.Model(given, layers.Dense(3, layers.LeakyReLU())(last)).to_json()
    first, second = fit(images(), text, epochs=2, learning_rate=0.02).provenance.history
    assert second["loss"] < first["loss"]


def test_a_compiled_model_is_taken_for_its_layers():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "softmax")])
    model.compile(
        keras.optimizers.Adadelta(), keras.losses.categorical_crossentropy, metrics=["mae"]
    )

    assert preview(model.to_json(), None)[-1].parameters == 3 * 2 + 2


def compiled(loss):
    model = keras.Sequential([keras.Input([1]), layers.Dense(1)])
    model.compile(loss=loss)
    return model.to_json()


def test_the_loss_given_to_compile_is_the_one_that_is_trained():
    def skewed():
        return records({"x": np.arange(40.0) % 2, "y": [0.0] * 30 + [10.4] * 10}, target="y")

    options = {"epochs": 50, "batch_size": 40, "learning_rate": 0.2, "validation_share": 0.0}
    median = fit(skewed(), compiled("mae"), **options)
    further = fit(skewed(), start_from=median, **options)
    mean = fit(skewed(), compiled("mae"), loss="mse", **options)

    found = [score(one, {"x": [0.0]}).answers.value[0] for one in (median, further, mean)]
    assert found == pytest.approx([0, 0, 2.6], abs=0.5)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (keras.losses.Huber(), "huber"),
        (keras.losses.mean_absolute_error, "mean_absolute_error"),
        (keras.losses.BinaryCrossentropy(from_logits=True), "binary_crossentropy"),
        (keras.losses.SparseCategoricalCrossentropy(), "sparse_categorical_crossentropy"),
        ("MSE", "mse"),
        (None, None),
    ],
)
def test_a_compiled_loss_is_known_in_any_form(loss, name):
    assert check_request(compiled(loss), FitOptions())[0].loss == name


@pytest.mark.parametrize("loss", [keras.losses.Huber(3.0), dense])
def test_a_compiled_loss_that_no_option_names_is_refused(loss):
    with pytest.raises(OptionError, match="expected compile's loss"):
        check_request(compiled(loss), FitOptions())


def test_a_frozen_layer_whose_weights_the_json_lacks_is_refused():
    base = keras.Sequential([keras.Input([16]), layers.Dense(4, name="learnt")])
    base.trainable = False
    with pytest.raises(OptionError, match='"learnt" is not trainable'):
        fit(images(), own(base, layers.Dense(3)))


def custom(*parts):
    source = "from keras import Input, Sequential\nfrom keras.layers import *\n"
    source += f"def build(): return Sequential([{', '.join(parts)}, Flatten(), Dense(3)])"
    return network({"type": "custom", "source": source})


def test_a_shape_that_would_scramble_the_rows_is_refused():
    def stating(*shape):
        return own(layers.Flatten(), layers.Dense(3), shape=shape)

    for described in (stating(2, 8), custom("Input([8, 2, 1])")):
        with pytest.raises(OptionError, match=r"give \[4, 4, 1\], and reshaping would scramble"):
            preview(described, images())
    for shape in ((16,), (4, 4), (1, 4, 4), (4, 2, 2)):
        assert preview(stating(*shape), images())[-1].parameters == 16 * 3 + 3


def test_pixels_are_not_shrunk_twice():
    for described in (own(layers.Rescaling(1 / 255), layers.Dense(3)), custom("Rescaling(1/255)")):
        with pytest.raises(OptionError, match="expects pixels from 0 to 255"):
            preview(described, images())
    assert preview(custom("Rescaling(255)", "Rescaling(1/255)"), images())[-1].shape == [3]
