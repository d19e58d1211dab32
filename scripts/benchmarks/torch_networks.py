"""The four networks in plain PyTorch. Each is made from its training inputs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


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
    return _Of(lambda images: images.movedim(-1, 1), *layers).to(memory_format=torch.channels_last)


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


def _table(*parts: Tensor) -> nn.Module:
    width = sum(part.shape[1] for part in parts)
    return _Of(lambda *given: torch.cat(given, 1), *_dense(width, [128, 64], 0.2, 2))


NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "MLP": lambda _: nn.Sequential(*_dense(784, [512, 512], 0.2, 10)),
    "CNN": _cnn,
    "IMDB": _Text,
    "Adult": _table,
}
