"""Only content with the right checksum comes from a download or a folder."""

import gzip
import hashlib
import io
import sys
import time

import pytest

from hpcc_dl.datasets import download, idx
from hpcc_dl.datasets.sources import Source
from hpcc_dl.errors import DataError

CONTENT = b"the publisher's rows"


@pytest.fixture
def source(publisher):
    publisher.body = gzip.compress(CONTENT)
    return Source(publisher.url, hashlib.sha256(CONTENT).hexdigest(), idx.unpack, ("rows",))


@pytest.mark.parametrize("fault", [503, 429, "cut"])
def test_a_download_outlasts_passing_faults(source, publisher, fault):
    publisher.faults = [fault, fault]

    assert source.download() == CONTENT
    assert publisher.requests == 3


def test_a_stalled_download_times_out_and_starts_again(source, publisher, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    publisher.faults = ["stall"] * 3

    with pytest.raises(DataError, match="timed out"):
        source.download()
    assert publisher.requests == 3


def test_attempts_are_spaced_by_the_pauses(source, publisher, monkeypatch):
    monkeypatch.setattr(download, "PAUSES_SECONDS", (0.1, 0.2))
    publisher.faults = [500, 500]
    start = time.monotonic()

    source.download()

    assert time.monotonic() - start >= 0.3


@pytest.mark.parametrize(
    ("faults", "cause"), [(["cut"] * 3, "ended after 10 of 40 bytes"), ([404], "404")]
)
def test_a_failed_download_names_the_cause_and_the_way_out(source, publisher, faults, cause):
    publisher.faults = list(faults)

    with pytest.raises(DataError, match=f"(?s){cause}.*--from FOLDER"):
        source.download()
    assert publisher.requests == len(faults)


def test_a_download_of_other_content_is_refused(source, publisher):
    publisher.body = b"<html>Sign in to this network</html>"

    with pytest.raises(DataError, match=f"(?s)SHA-256 {source.sha256}.*--from FOLDER"):
        source.download()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(source, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)

    source.download()

    assert ("rows.gz: 100%" in screen.getvalue()) == is_terminal


def test_a_sound_copy_is_found_in_a_subfolder_past_a_namesake(source, tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"another data set"))
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / "rows").write_bytes(CONTENT)

    assert source.find(tmp_path) == CONTENT


@pytest.mark.parametrize(
    ("file", "cause"),
    [(gzip.compress(b"altered"), "expected content"), (gzip.compress(CONTENT)[:20], "damaged")],
    ids=["altered", "truncated"],
)
def test_an_unsound_copy_is_named_with_its_fault(source, tmp_path, file, cause):
    (tmp_path / "rows.gz").write_bytes(file)

    with pytest.raises(DataError, match=f"Rejected .*rows.gz: .*{cause}"):
        source.find(tmp_path)


def test_a_missing_copy_is_answered_with_the_publishers_address(source, publisher, tmp_path):
    with pytest.raises(DataError, match=f'(?s)no usable "rows.gz".*{publisher.url}'):
        source.find(tmp_path)
    assert publisher.requests == 0
