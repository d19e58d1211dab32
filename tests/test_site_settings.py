import os

import pytest

from hpcc_dl import site_settings
from hpcc_dl.errors import OptionError


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(site_settings, "FILE", tmp_path / "settings")
    return tmp_path / "settings"


def test_the_file_fills_in_what_the_environment_lacks(file, monkeypatch):
    file.write_bytes(
        b"\xef\xbb\xbf# Ours\r\n\r\nHPCC_DL_SPOOL = /nvme/a#b  # fast\r\n"
        b"export HF_HOME='/a # b'\r\nCUDA_VISIBLE_DEVICES=\r\nOMP_NUM_THREADS=8"
    )
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "2"})

    site_settings.apply()

    assert os.environ == {
        "HPCC_DL_SPOOL": "/nvme/a#b",
        "HF_HOME": "/a # b",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "2",
    }


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("HPCC_DL_SPOL=/a", 'Did you mean "HPCC_DL_SPOOL"'),
        ("HPCC_DL_SPOOL=~/spool", "expected an absolute path"),
        ("HPCC_DL_IDLE_SECONDS=10m", 'expected a number of seconds, received "10m"'),
        ("HPCC_DL_SPOOL: /a", "expected NAME=value"),
        ('HF_HOME="/a', "expected NAME=value"),
    ],
)
def test_a_bad_line_is_named(file, line, complaint):
    file.write_text(f"# Ours\n{line}\n")

    with pytest.raises(OptionError, match=f"settings, line 2: .*{complaint}"):
        site_settings.read()


def test_a_line_that_is_not_utf8_is_named(file):
    file.write_bytes("# Ours\nHF_HOME=/győr\n".encode("cp1250"))

    with pytest.raises(OptionError, match="settings, line 2: expected UTF-8"):
        site_settings.read()
