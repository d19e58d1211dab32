"""The data sets: where each comes from, and the files that it becomes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from hpcc_dl.datasets import idx, imdb, npz
from hpcc_dl.datasets.formats import Format
from hpcc_dl.datasets.sources import Source
from hpcc_dl.errors import OptionError, unknown

_KERAS_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_MNIST_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SUFFIXES = {Format.IMAGES: "", Format.NUMBERS: ".csv", Format.TEXT: ".tsv"}


@dataclass(frozen=True)
class SprayableFile:
    logical_name: str
    format: Format

    @property
    def name(self) -> str:
        return self.logical_name.replace("::", "_") + _SUFFIXES[self.format]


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


def _idx_sources(mirror: str, *checksums: str) -> tuple[Source, ...]:
    names = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )
    return tuple(
        Source(f"{mirror}{name}.gz", sha256, idx.unpack, other_names=(name,))
        for name, sha256 in zip(names, checksums, strict=True)
    )


DATA_SETS = (
    DataSet(
        name="mnist",
        summary="Handwritten digits, 10 classes",
        sources=_idx_sources(
            _MNIST_MIRROR,
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        convert=idx.convert,
        files=_splits("mnist", Format.IMAGES),
    ),
    DataSet(
        name="fashionmnist",
        summary="Pictures of clothes, 10 classes",
        sources=_idx_sources(
            _KERAS_MIRROR,
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        convert=idx.convert,
        files=_splits("fashionmnist", Format.IMAGES),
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
        files=_splits("imdb", Format.NUMBERS) + _splits("imdb::text", Format.TEXT),
    ),
    DataSet(
        name="reuters",
        summary="News wires, 46 topics",
        sources=(
            Source(
                f"{_KERAS_MIRROR}reuters.npz",
                "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916",
            ),
        ),
        convert=npz.convert,
        files=_splits("reuters", Format.NUMBERS),
    ),
    DataSet(
        name="bostonhousing",
        summary="House prices, a regression",
        sources=(
            Source(
                f"{_KERAS_MIRROR}boston_housing.npz",
                "f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5",
            ),
        ),
        convert=npz.convert,
        files=_splits("bostonhousing", Format.NUMBERS),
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
