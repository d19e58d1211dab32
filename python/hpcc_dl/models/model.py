"""A trained model, and its form as one file.

The file is a ZIP archive: `manifest.json`, and a safetensors file for each member and any index.
The archive's comment, its last 64 bytes, is the SHA-256 in hexadecimal of every byte before it.
"""

import dataclasses
import hashlib
import io
import json
import platform
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors.numpy

from hpcc_dl import __version__, bounded
from hpcc_dl.errors import ModelError, check_format
from hpcc_dl.preprocessing.features import Feature
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.columns import Array

FORMAT = 2
PREDICTION = "(prediction)"  # in the place of a field's name, in a summary
_MANIFEST, _INDEX = "manifest.json", "index.safetensors"
_MANIFEST_NESTING = 200  # so that it holds any network's JSON, with the levels that we add
_CHECKSUM_BYTES, _PART_BYTES = 64, 2**20
_LIBRARIES = ("torch", "keras", "numpy", "pyarrow", "tensorflow", "tensorflow-cpu", "transformers")


@dataclass(frozen=True)
class Member:
    """One network, with all that it needs to go from records to answers."""

    description: str  # as the user gave it
    network: dict[str, Any]  # what was built, as its framework describes it
    preprocessing: Preprocessing
    weights: dict[str, Array]
    framework: str = "keras"
    intervals: dict[str, Any] = field(default_factory=dict)  # from `inference.intervals.calibrate`

    @property
    def carries_code(self) -> bool:
        return "source" in self.network


@dataclass(frozen=True)
class Provenance:
    """How a model came about."""

    options: dict[str, Any]  # as they were settled
    history: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    kept_epoch: int  # the epoch whose weights these are
    training_rows: int
    validation_rows: int
    device: str
    optimisations: list[str]
    warnings: list[str]
    layout: str  # of the training records, where they came with one
    workunit: str
    runtime: str = __version__
    workers: list[dict[str, Any]] = field(default_factory=list)  # each one's host, device and rows
    precision: str = "float32"  # that it computed in
    origin: str = ""  # where its first weights came from
    leaderboard: list[dict[str, Any]] = field(default_factory=list)  # of the search that chose it
    created: str = ""  # in UTC; the first release recorded neither this nor what follows
    libraries: dict[str, str] = field(default_factory=dict)  # each one's version
    parents: list[str] = field(default_factory=list)  # the versions that it continues or combines
    rows: int = 0  # of the records that it was given, with any that were held out or skipped
    fingerprint: str = ""  # of those records
    checksums: list[int] = field(default_factory=list)  # of the fields that it learnt from
    refitted: bool = False  # trained a second time, with the validation rows among the others
    other_roles: dict[str, str] = field(default_factory=dict)  # of fields such as the weight
    # What calibration multiplied a classifier's logits by, or each of several targets'.
    logit_scale: float | dict[str, float] = 1.0


@dataclass(frozen=True)
class Model:
    members: list[Member]
    provenance: Provenance
    # Histograms of its training rows and of its predictions, which drift compares with.
    summaries: list[dict[str, Any]] = field(default_factory=list)
    index: bytes = field(default=b"", repr=False)  # of some records, by `matching.stored_index`
    # That of the bytes it was read from. A changed copy has none.
    version: str = field(default="", init=False, compare=False)

    @property
    def member(self) -> Member:
        if len(self.members) != 1:
            raise ModelError(f"Expected a model of one network, received {len(self.members)}.")
        return self.members[0]

    @property
    def features(self) -> list[Feature]:
        """Those of every member, so an ensemble may have several for one field."""
        return [feature for member in self.members for feature in member.preprocessing.features]

    @property
    def carries_code(self) -> bool:
        return any(member.carries_code for member in self.members)


def with_provenance(model: Model, **changes: Any) -> Model:
    return dataclasses.replace(model, provenance=dataclasses.replace(model.provenance, **changes))


def made_now(model: Model, **changes: Any) -> Model:
    """Stamps a new model with the time and the libraries."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return with_provenance(
        model, created=now, runtime=__version__, libraries=_libraries(), **changes
    )


@cache
def _libraries() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def to_bytes(model: Model) -> bytes:
    buffer, members = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, member in enumerate(model.members):
            name, preprocessing = f"members/{index}.safetensors", member.preprocessing
            archive.writestr(zipfile.ZipInfo(name), safetensors.numpy.save(member.weights))
            members.append(
                {
                    "description": member.description,
                    "framework": member.framework,
                    "network": member.network,
                    "inputs": {n: feed.network_shape for n, feed in preprocessing.feeds.items()},
                    "outputs": {"target": [preprocessing.task.width]},
                    "preprocessing": preprocessing.to_json(),
                    "weights": name,
                    "intervals": member.intervals,
                }
            )
        if model.index:
            archive.writestr(zipfile.ZipInfo(_INDEX), model.index)
        manifest = {
            "format": FORMAT,
            "members": members,
            "provenance": dataclasses.asdict(model.provenance),
            "summaries": model.summaries,
        }
        text, size = json.dumps(manifest), buffer.tell()
        can_be_read = size + len(text) <= bounded.most_unpacked(size)  # however far it shrinks
        method = zipfile.ZIP_DEFLATED if can_be_read else zipfile.ZIP_STORED
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, method)
        archive.comment = bytes(_CHECKSUM_BYTES)
    content = buffer.getbuffer()[:-_CHECKSUM_BYTES]
    return b"".join([content, _checksum(content)])


def read_file(path: Path) -> bytes:
    """A model's bytes, or just the first few of a file that is no model and may be vast."""
    with path.open("rb") as file:
        return file.read() if (start := file.peek()).startswith(b"PK") else start


def from_bytes(stored: bytes, allow_code: bool = False) -> Model:
    checksum = verify(stored)
    model = _read(stored)
    object.__setattr__(model, "version", checksum)
    if model.carries_code and not allow_code:
        raise ModelError(
            "The model carries Python source, which would run with your rights. If you trust it, "
            "load it with allowCode := TRUE, or pass --allow-code."
        )
    return model


def _read(stored: bytes) -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(stored)) as packed:
            archive = bounded.Archive(packed, len(stored))
            manifest = bounded.load_json(archive.read(_MANIFEST), deepest=_MANIFEST_NESTING)
            check_format("The model", manifest["format"], FORMAT)
            members = [
                Member(
                    member["description"],
                    dict(member["network"]),
                    Preprocessing.from_json(member["preprocessing"]),
                    safetensors.numpy.load(archive.read(member["weights"])),
                    member["framework"],
                    dict(member.get("intervals", {})),
                )
                for member in manifest["members"]
            ]
            if not members:
                raise ValueError("it has no network")
            provenance = Provenance(**manifest["provenance"])
            index = archive.read(_INDEX) if _INDEX in packed.namelist() else b""
            return Model(members, provenance, list(manifest.get("summaries", [])), index)
    except bounded.LimitError as error:
        raise ModelError(f"The model: {error}") from error
    except (
        zipfile.BadZipFile,
        EOFError,
        NotImplementedError,
        AttributeError,
        zlib.error,
        safetensors.SafetensorError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelError(f"The model's checksum holds, but not its contents: {error!r}.") from error


def verify(stored: bytes) -> str:
    """Refuses a model that is not whole. Returns its checksum, which is its version."""
    if not stored:
        raise ModelError("Expected a trained model, received an empty one.")
    if not stored.startswith(b"PK"):
        raise ModelError(f"Expected a trained model, received bytes that start {stored[:8]!r}.")
    expected = _checksum(memoryview(stored)[:-_CHECKSUM_BYTES])
    if stored[-_CHECKSUM_BYTES:] != expected:
        raise ModelError(
            f"The model has been truncated or altered: its {len(stored):,} bytes do not match its "
            "checksum."
        )
    return expected.decode()


def version(stored: bytes) -> str:
    """That of a model which is known to be whole."""
    return stored[-_CHECKSUM_BYTES:].decode()


def version_of(model: Model) -> str:
    return model.version or version(to_bytes(model))


def parts(stored: bytes) -> Iterator[tuple[int, bytes]]:
    """Its rows in ECL. The version is a part of its own, so that a query can read that alone."""
    end = len(stored) - _CHECKSUM_BYTES
    return enumerate(
        (stored[a:b] for a, b in pairwise([*range(0, end, _PART_BYTES), end, None])), 1
    )


def _checksum(content: memoryview) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
