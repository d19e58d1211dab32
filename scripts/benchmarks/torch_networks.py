"""The networks in plain PyTorch. Each is made from its training inputs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Of(nn.Module):
    """Some layers, after a function of the inputs."""

    def __init__(self, first: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.first, self.layers = first, nn.Sequential(*layers)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layers(self.first(*inputs))


def _dense(width: int, hidden: list[int], dropout: float, outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for size in hidden:
        layers += [nn.Linear(width, size), nn.ReLU(inplace=True), nn.Dropout(dropout)]
        width = size
    return [*layers, nn.Linear(width, outputs)]


def _cnn(_: Tensor) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, filters in ((1, 32), (32, 64)):
        layers += [
            nn.Conv2d(channels, filters, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        ]
    layers += [nn.Flatten(), nn.Dropout(0.3), *_dense(64 * 7 * 7, [128], 0.3, 10)]
    return _of_images(*layers)


def _of_images(*layers: nn.Module) -> nn.Module:
    return _Of(lambda images: images.movedim(-1, 1), *layers).to(memory_format=torch.channels_last)


def _normalised_mlp(_: Tensor) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for width in (784, 512):
        layers += [nn.Linear(width, 512), nn.BatchNorm1d(512), nn.ReLU(inplace=True)]
        layers.append(nn.Dropout(0.2))
    return nn.Sequential(*layers, nn.Linear(512, 10))


class _Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()

        def convolved(given: int, size: int, step: int) -> nn.Module:
            convolution = nn.Conv2d(given, filters, size, step, size // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(filters))

        self.first, self.second = convolved(channels, 3, stride), convolved(filters, 3, 1)
        self.skip = convolved(channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        return (self.second(self.first(values).relu_()) + self.skip(values)).relu_()


def _resnet(stages: list[int], blocks: int, images: Tensor) -> nn.Module:
    channels = stages[0]
    layers = [nn.Conv2d(images.shape[-1], channels, 3, padding=1), nn.ReLU(inplace=True)]
    for filters in stages:
        for _ in range(blocks):
            layers.append(_Residual(channels, filters, filters // channels))
            channels = filters
    return _of_images(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


class _Text(nn.Module):
    def __init__(self, words: Tensor) -> None:
        super().__init__()
        self.mean, self.head = (
            nn.EmbeddingBag(int(words.max()) + 1, 64, padding_idx=0),
            nn.Linear(64, 2),
        )
        nn.init.uniform_(self.mean.weight, -0.005, 0.005)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(10 * self.mean(words))


def _embedding(codes: int) -> nn.Module:
    """It starts as Keras's does. PyTorch's own values are so large that they learn slowly."""
    layer = nn.Embedding(codes, 64)
    nn.init.uniform_(layer.weight, -0.05, 0.05)
    return layer


class _TextConvolution(nn.Module):
    def __init__(self, words: Tensor) -> None:
        super().__init__()
        self.embed = _embedding(int(words.max()) + 1)
        # Conv1d has no channels-last form.
        self.convolve = _of_images(nn.Conv2d(64, 128, (1, 5), padding=(0, 2)), nn.ReLU(True))
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(128, 2))

    def forward(self, words: Tensor) -> Tensor:
        found = self.convolve(self.embed(words)[:, None])
        return self.head(found.movedim(1, -1)[:, 0].max(1).values)


class _Recurrent(nn.Module):
    """It runs over the padding too, and answers from the state at a text's last word."""

    def __init__(self, kind: type[nn.RNNBase], words: Tensor) -> None:
        super().__init__()
        self.embed, self.recur = _embedding(int(words.max()) + 1), kind(64, 64)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 2))

    def forward(self, words: Tensor) -> Tensor:
        states, _ = self.recur(self.embed(words.T))
        last = (words != 0).sum(1) - 1
        return self.head(states.gather(0, last[None, :, None].expand(1, -1, 64))[0])


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(64, 1e-3), nn.Linear(64, 3 * 64))
        self.merge = nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.1))
        widen = nn.LayerNorm(64, 1e-3), nn.Linear(64, 256), nn.ReLU()
        self.dense = nn.Sequential(*widen, nn.Linear(256, 64), nn.Dropout(0.1))

    def forward(self, values: Tensor, is_word: Tensor) -> Tensor:
        parts = self.project(values).unflatten(2, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*parts, is_word[:, None, None])
        values = values + self.merge(attended.transpose(1, 2).flatten(2))
        return values + self.dense(values)


class _Transformer(nn.Module):
    def __init__(self, words: Tensor) -> None:
        super().__init__()
        self.embed, self.places = _embedding(int(words.max()) + 1), _embedding(words.shape[1])
        self.blocks, self.head = nn.ModuleList([_Block(), _Block()]), nn.Linear(64, 2)

    def forward(self, words: Tensor) -> Tensor:
        values, is_word = self.embed(words) + self.places.weight, words != 0
        for block in self.blocks:
            values = block(values, is_word)
        return self.head((values * is_word[..., None]).sum(1) / is_word.sum(1, keepdim=True))


def _table(*parts: Tensor) -> nn.Module:
    layers = _dense(sum(part.shape[1] for part in parts), [128, 64], 0.2, 2)
    return _Of(lambda *given: torch.cat(given, 1), *layers) if parts[1:] else nn.Sequential(*layers)


NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "MLP": lambda _: nn.Sequential(nn.Flatten(), *_dense(784, [512, 512], 0.2, 10)),
    "CNN": _cnn,
    "IMDB": _Text,
    "Adult": _table,
    "textClassifier": _TextConvolution,
    "batchNorm": _normalised_mlp,
    "resnet": partial(_resnet, [16, 32, 64], 1),
    "ResNet-18": partial(_resnet, [64, 128, 256, 512], 2),
    "transformer": _Transformer,
    "GRU": partial(_Recurrent, nn.GRU),
    "LSTM": partial(_Recurrent, nn.LSTM),
}
