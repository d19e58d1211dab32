"""Spells out the ready-made networks as layers. `Head` is a dense layer that fits the target."""

from collections.abc import Sequence

from hpcc_dl.networks.catalog import Layer

_HEAD: Layer = {"type": "Head"}
_CONVOLUTION: Layer = {"type": "Conv2D", "kernel_size": 3, "padding": "same", "activation": "relu"}


def mlp(
    hidden: Sequence[int] = (),
    activations: Sequence[str] = (),
    sizes: Sequence[int] = (),
    dropout: float = 0.2,
) -> list[Layer]:
    activations, (inputs, outputs) = activations or ["relu"], sizes or (0, 0)
    final = activations[-1] if len(activations) > 1 else None
    return [
        {"type": "Flatten", "shape": [inputs] if inputs else None},
        *_dense_layers(hidden, activations[0], dropout),
        {**_HEAD, "units": outputs or None, "activation": final},
    ]


def cnn(filters: Sequence[int], hidden: Sequence[int] = (), dropout: float = 0.3) -> list[Layer]:
    layers: list[Layer] = []
    for count in filters:
        layers.append({**_CONVOLUTION, "filters": count})
        layers.append({"type": "MaxPooling2D", "pool_size": [2, 2], "padding": "same"})
    layers += [{"type": "Flatten"}, {"type": "Dropout", "rate": dropout}]
    return [*layers, *_dense_layers(hidden or [128], "relu", dropout), _HEAD]


def resnet(filters: Sequence[int] = (), blocks: int = 1) -> list[Layer]:
    filters = filters or [16, 32, 64]
    layers = [{**_CONVOLUTION, "filters": filters[0]}]
    for stage, count in enumerate(filters):
        for block in range(blocks):
            layers.append(
                {"type": "residual", "filters": count, "stride": 2 if stage and not block else 1}
            )
    return [*layers, {"type": "GlobalAveragePooling2D"}, _HEAD]


def text_classifier(width: int = 64, filters: int = 128, dropout: float = 0.3) -> list[Layer]:
    return [
        {"type": "Embedding", "output_dim": width},
        {**_CONVOLUTION, "type": "Conv1D", "filters": filters, "kernel_size": 5},
        {"type": "GlobalMaxPooling1D"},
        {"type": "Dropout", "rate": dropout},
        _HEAD,
    ]


def recurrent(hidden: Sequence[int] = (), dropout: float = 0.2) -> list[Layer]:
    *earlier, last = hidden or [64]
    layers: list[Layer] = [
        {"type": "GRU", "units": units, "return_sequences": True} for units in earlier
    ]
    return [*layers, {"type": "GRU", "units": last}, {"type": "Dropout", "rate": dropout}, _HEAD]


def autoencoder(hidden: Sequence[int]) -> list[Layer]:
    *outer, code = hidden
    return [
        {"type": "Flatten"},
        *({"type": "Dense", "units": units, "activation": "relu"} for units in outer),
        {"type": "Dense", "units": code},  # linear, so that none of its few units can die
        *({"type": "Dense", "units": units, "activation": "relu"} for units in reversed(outer)),
        _HEAD,
    ]


def forecaster(for_gpu: bool) -> list[Layer]:
    """The default for series, as a description has it: perceptrons side by side."""
    members, units = (8, 256) if for_gpu else (4, 128)
    hidden = {"type": "members", "members": members, "units": units, "activation": "relu"}
    return [hidden, hidden, hidden, {"type": "head"}]


def _dense_layers(sizes: Sequence[int], activation: str, dropout: float) -> list[Layer]:
    layers: list[Layer] = []
    for size in sizes:
        layers.append({"type": "Dense", "units": size, "activation": activation})
        layers.append({"type": "Dropout", "rate": dropout})
    return layers
