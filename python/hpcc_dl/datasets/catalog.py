"""The data sets: where each comes from, and the files that it becomes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from hpcc_dl.datasets import cifar, idx, imdb, npz
from hpcc_dl.datasets.formats import COLOUR_IMAGES, IMAGES, NUMBERS, TEXT, Format
from hpcc_dl.datasets.sources import Source
from hpcc_dl.errors import OptionError, unknown

_KERAS_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_MNIST_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"


@dataclass(frozen=True)
class SprayableFile:
    logical_name: str
    format: Format

    @property
    def name(self) -> str:
        return self.logical_name.replace("::", "_") + self.format.suffix


@dataclass(frozen=True)
class DataSet:
    """`convert` takes the content of each of `sources`, and yields that of each of `files`."""

    name: str
    summary: str
    sources: tuple[Source, ...]
    convert: Callable[..., Iterator[bytes]]
    files: tuple[SprayableFile, ...]


def _splits(scope: str, format: Format) -> tuple[SprayableFile, ...]:
    return SprayableFile(f"{scope}::train", format), SprayableFile(f"{scope}::test", format)


def _idx(name: str, summary: str, mirror: str, *checksums: str) -> DataSet:
    files = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )
    sources = tuple(
        Source(f"{mirror}{file}.gz", sha256, idx.unpack, other_names=(file,))
        for file, sha256 in zip(files, checksums, strict=True)
    )
    return DataSet(name, summary, sources, idx.convert, _splits(name, IMAGES))


def _npz(name: str, summary: str, file: str, sha256: str) -> DataSet:
    source = Source(_KERAS_MIRROR + file, sha256)
    return DataSet(name, summary, (source,), npz.convert, _splits(name, NUMBERS))


DATA_SETS = (
    _idx(
        "mnist",
        "Handwritten digits, 10 classes",
        _MNIST_MIRROR,
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
    _idx(
        "fashionmnist",
        "Pictures of clothes, 10 classes",
        _KERAS_MIRROR,
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
    DataSet(
        name="imdb",
        summary="Film reviews, good or bad",
        sources=(
            Source(
                f"{_KERAS_MIRROR}imdb_word_index.json",
                "027313fe9a320280f3bf0fac5baf58c4a683cf39a7ed9c3d3d3912bde4284cf6",
            ),
            Source(
                "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
                "10f27f16f0eccb1a446ca0423c614874543b382efb1fe959a995c9305e396e26",
                imdb.unpack,
                other_names=("aclImdb_v1.tar.xz", "aclImdb_v1.tar"),
            ),
        ),
        convert=imdb.convert,
        files=_splits("imdb", NUMBERS) + _splits("imdb::text", TEXT),
    ),
    _npz(
        "reuters",
        "News wires, 46 topics",
        "reuters.npz",
        "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916",
    ),
    _npz(
        "bostonhousing",
        "House prices, a regression",
        "boston_housing.npz",
        "f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5",
    ),
    DataSet(
        name="cifar10",
        summary="Small photographs, 10 classes",
        sources=(
            Source(
                "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
        convert=cifar.convert,
        files=_splits("cifar10", COLOUR_IMAGES),
    ),
)


def select(names: Iterable[str]) -> list[DataSet]:
    """Returns the named data sets, each once. Case, underscores and hyphens are ignored."""
    known = {data_set.name: [data_set] for data_set in DATA_SETS} | {"all": list(DATA_SETS)}
    selected = []
    for name in names:
        plain = name.lower().replace("_", "").replace("-", "")
        if plain not in known:
            raise OptionError(unknown("Data set", name, known))
        selected += known[plain]
    return list(dict.fromkeys(selected))
