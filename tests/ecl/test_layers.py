"""Each of the typed calls makes the Keras layer that it says."""

import re

from ecl.harness.workunits import CHECKOUT

# A chain of calls, each with the kind and shape of the last layer that it adds.
CHAINS = {
    "pixels[28, 28, 1]": [
        (
            "Conv2D({}, 'relu', 4, [3, 3], strides := [2, 2], padding := 'same')",
            "Conv2D",
            [14, 14, 4],
        ),
        ("SeparableConv2D({}, 'relu', 6, [3, 3])", "SeparableConv2D", [12, 12, 6]),
        ("DepthwiseConv2D({}, 'relu', [3, 3])", "DepthwiseConv2D", [10, 10, 6]),
        (
            "Conv2DTranspose({}, 'relu', 2, [2, 2], strides := [2, 2])",
            "Conv2DTranspose",
            [20, 20, 2],
        ),
        ("MaxPooling2D({}, [2, 2])", "MaxPooling2D", [10, 10, 2]),
        ("AveragePooling2D({}, [3], [1])", "AveragePooling2D", [8, 8, 2]),
        ("residual({}, 3, 2)", "ReLU", [4, 4, 3]),
        ("label(model.add.batchNormalization({}), 'map')", "BatchNormalization", [4, 4, 3]),
        ("label(model.add.GlobalMaxPooling2D({}), 'peak')", "GlobalMaxPooling2D", [3]),
        ("GlobalAveragePooling2D(model.add.branch({}, 'map'))", "GlobalAveragePooling2D", [3]),
        ("total({}, ['peak'])", "Add", [3]),
        ("concatenate({}, ['peak'])", "Concatenate", [6]),
        ("""layer({}, 'GroupNormalization', '{{"groups": 2}}')""", "GroupNormalization", [6]),
    ],
    "pixels[7, 7, 4, 4]": [
        ("Conv3D(model.add.input({}, 'image'), 'relu', 2, [2, 2, 1])", "Conv3D", [6, 6, 4, 2]),
        ("reshape({}, [-1, 8])", "Reshape", [36, 8]),
        ("Conv1D({}, 'relu', 4, 3, strides := 2)", "Conv1D", [17, 4]),
        ("MaxPooling1D({}, [2])", "MaxPooling1D", [8, 4]),
        ("AveragePooling1D({}, [2])", "AveragePooling1D", [4, 4]),
        ("label(model.add.LSTM({}, 3, TRUE, TRUE), 'read')", "Bidirectional", [4, 6]),
        ("attention({}, 2, 3, 'read')", "MultiHeadAttention", [4, 6]),
        ("transformer(model.add.positions({}), 2, 5)", "Dense", [4, 5]),
        ("GRU({}, 5, everyStep := TRUE)", "GRU", [4, 5]),
        ("GlobalMaxPooling1D(model.add.layerNormalization({}))", "GlobalMaxPooling1D", [5]),
    ],
    "pixels": [
        ("bins({}, 16, 4)", "InputLayer", [784]),
        ("members({}, 'relu', 5, 3)", "Reshape", [3, 5]),
        ("members({}, 'relu', 4, 3)", "EinsumDense", [3, 4]),
    ],
    "tokens(length = 9)": [
        ("embedding({}, 3, TRUE)", "Embedding", [9, 3]),
        ("GlobalAveragePooling1D({})", "GlobalAveragePooling1D", [3]),
        (
            "regularize(model.add.initialize(model.add.dense({}, 'linear', 3), 'HeNormal'), l2 := 0.1)",
            "Dense",
            [3],
        ),
        (
            "again(model.add.activate(model.add.label({}, 'twice'), 'tanh'), 'twice')",
            "Activation",
            [3],
        ),
        ("flatten(model.add.dropout({}, 0.5))", "Flatten", [3]),
    ],
}
DIGITS = (
    "Datasets.fromRecords(CHOOSEN(Datasets.mnist.testRecords, 200), 'label', roles := 'image: {}')"
)


def layers_of(workunit, name):
    return [
        (row["kind"], [int(size) for size in str(row["sizes"]).split("x")])
        for row in workunit[name]
    ]


def summary(network, role, name):
    sizes = "REGEXREPLACE('[^0-9]+', REGEXFIND('[0-9].*[0-9]|[0-9]', (STRING)TOJSON(ROW({shape}, {SET OF UNSIGNED4 v})), 0), 'x')"
    return f"OUTPUT(model.summary({network}, {DIGITS.format(role)}), {{kind, STRING sizes := {sizes}}}, NAMED('{name}'));"


def test_the_typed_calls_make_their_layers(site):
    program = []
    for number, (role, chain) in enumerate(CHAINS.items()):
        network = "model.init()"
        for step, (call, _, _) in enumerate(chain):
            program.append(f"n{number}_{step} := model.add.{call.format(network)};")
            network = f"n{number}_{step}"
        program.append(summary(f"model.add.head({network})", role, f"chain{number}"))

    workunit = site.run("\n".join(program), "hthor")

    for number, chain in enumerate(CHAINS.values()):
        found = layers_of(workunit, f"chain{number}")
        assert [(kind, shape) for _, kind, shape in chain if (kind, shape) not in found] == []
        assert found[-1] == ("Dense", [10])
    exported = re.findall(r"EXPORT STRING (\w+)", (CHECKOUT / "ECL/layers.ecl").read_text())
    assert [name for name in exported if f"add.{name}(" not in "".join(program)] == []


def test_the_ready_made_networks_take_their_arguments(site):
    workunit = site.run(
        summary("model.resnet([4, 8], 2, [28, 28, 1])", "pixels", "resnet")
        + summary("model.textClassifier(5, 7)", "tokens(length = 9)", "text")
        + summary("model.recurrent([6, 4])", "pixels[28, 28]", "recurrent")
        + summary("model.tabular([6, 5], 3, 0.2)", "pixels", "tabular")
        + summary("model.autoencoder([9, 2])", "pixels", "autoencoder"),
        "hthor",
    )

    def shapes(name, *kinds):
        return [shape for kind, shape in layers_of(workunit, name) if kind in kinds]

    assert shapes("resnet", "Add") == [[28, 28, 4]] * 2 + [[14, 14, 8]] * 2
    assert shapes("text", "Embedding", "Conv1D") == [[9, 5], [9, 7]]
    assert shapes("recurrent", "GRU") == [[28, 6], [4]]
    assert shapes("tabular", "Dropout") == [[3, 6], [3, 5]]
    assert shapes("autoencoder", "Dense") == [[9], [2], [9], [10]]
