import shlex

import pytest

from hpcc_dl.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives its output, or its errors where it must fail."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main(shlex.split(line))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run
