"""The four pieces of work, as our command's flags and as the arrays and network that peers get."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

COMMAND = Path(sys.executable).with_name("hpcc-dl")
BATCH = 128
_MNIST = ["--layout", "INTEGER1 label; DATA784 image", "--target", "label"]
_ADULT = (
    "age,workclass,sampled,education,schooling,marital,occupation,relationship,race,sex,gain,loss,"
    "hours,country,income\n"
)
# Files that end in _train and _test, flags, and how many epochs.
WORKS = {
    "MLP": ("mnist", [*_MNIST, "--mlp", "512,512"], 4),
    "CNN": ("some", [*_MNIST, "--cnn", "32,64", "--roles", "image: pixels[28, 28, 1]"], 3),
    "IMDB": ("imdb", ["--target", "label", "--mlp", ""], 2),
    "Adult": ("adult", ["--target", "income", "--mlp", "128,64"], 10),
}
_CNN_ROWS = 12_800


def files(folder: Path, work: str) -> list[Path]:
    return [next(folder.glob(f"{WORKS[work][0]}_{split}*"), folder) for split in ("train", "test")]


def write_files(folder: Path) -> list[str]:
    """Gives the works whose data could be had."""
    import pyarrow as pa
    import pyarrow.parquet

    get = [COMMAND, "datasets", "get", "--to", folder]
    subprocess.run([*get, "mnist"], check=True, capture_output=True)
    (folder / "some_train").write_bytes((folder / "mnist_train").read_bytes()[: 785 * _CNN_ROWS])
    (folder / "some_test").symlink_to(folder / "mnist_test")
    if not (origin := os.environ.get("HPCC_DL_TEST_DATA")):
        print("IMDB and Adult are skipped: HPCC_DL_TEST_DATA names no folder of them.")
        return ["MLP", "CNN"]
    subprocess.run([*get, "imdb", "--from", origin], check=True, capture_output=True)
    for split, name in (("train", "adult.data"), ("test", "adult.test")):
        lines = (Path(origin) / name).read_text().replace(", ", ",").splitlines()
        rows = [line.removesuffix(".") + "\n" for line in lines if line[:1].isdigit()]
        (folder / f"adult_{split}.csv").write_text(_ADULT + "".join(rows))
        (folder / f"imdb_{split}.csv").unlink()
        reviews = (folder / f"imdb_text_{split}.tsv").read_text().rstrip("\n").split("\n")
        labels, texts = zip(*(review.split("\t", 1) for review in reviews), strict=True)
        table = pa.table({"label": list(map(int, labels)), "text": texts})
        pyarrow.parquet.write_table(table, folder / f"imdb_{split}.parquet")
    return list(WORKS)


def write_arrays(folder: Path, work: str) -> None:
    """Encodes the work as the model that we have just trained does, and copies its layers."""
    from hpcc_dl.cli.inputs import open_records
    from hpcc_dl.cli.main import parser
    from hpcc_dl.models.model import from_bytes
    from hpcc_dl.records.selection import Selection

    model, found = from_bytes((folder / "model").read_bytes()), {}
    for split, path in zip(("train", "test"), files(folder, work), strict=True):
        arguments = parser().parse_args(["train", str(path), "--out", "-", *WORKS[work][1]])
        chunks = open_records(path, arguments, Selection(), model).chunks
        found |= encoded(model.member.preprocessing, split, chunks)
    np.savez(folder / f"{work}.npz", **found)
    (folder / f"{work}.json").write_text(json.dumps(model.member.network))


def encoded(fitted: Any, split: str, chunks: Iterable[Any]) -> dict[str, np.ndarray]:
    """The rows as a network meets them under the preprocessing `fitted`, named for `arrays`."""
    import torch

    from hpcc_dl.data.loader import Resident, in_order

    batches = []
    for chunk in chunks:
        examples = fitted.examples(chunk, None)
        source = Resident.of(examples, chunk.ordinals, fitted.feeds, torch.device("cpu"))
        batches += in_order(source, len(source))
    found = {f"{split}_labels": torch.cat([batch.targets for batch in batches]).numpy()}
    for index, name in enumerate(fitted.feeds):
        values = torch.cat([batch.inputs[name] for batch in batches]).numpy()
        found[f"{split}_{index}"] = values.astype("int32" if values.dtype.kind == "i" else "f4")
    return found


def arrays(folder: Path, work: str, split: str) -> tuple[list[np.ndarray], np.ndarray]:
    stored = np.load(folder / f"{work}.npz")
    count = len(stored.files) // 2 - 1
    return [stored[f"{split}_{index}"] for index in range(count)], stored[f"{split}_labels"]


if __name__ == "__main__":
    write_arrays(Path(sys.argv[1]), sys.argv[2])
