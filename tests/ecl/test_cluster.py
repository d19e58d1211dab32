"""The throw-away cluster itself."""

import re

import pytest

from ecl.harness.cluster import Cluster, unavailable

COUNT_WORKERS = """
IMPORT Python3;

STREAMED DATASET({UNSIGNED workers}) report() := EMBED(Python3 : activity)
    return [(__activity__.numSlaves,)]
ENDEMBED;

OUTPUT(report());
"""


def test_each_target_runs_python_on_its_workers_and_no_process_survives(tmp_path):
    if reason := unavailable():
        pytest.skip(reason)
    (tmp_path / "workers.ecl").write_text(COUNT_WORKERS)

    with Cluster(tmp_path / "cluster", {}) as cluster:
        for target, expected in {"hthor": ["1"], "thor": ["2", "2"], "roxie": ["1"]}.items():
            result = cluster.run("ecl", "run", target, "workers.ecl", cwd=tmp_path)
            reported = re.findall(r"<workers>(\d+)</workers>", result.stdout)
            assert reported == expected, f"{target}: {result.stdout}{result.stderr}"
        processes = cluster.processes()
        assert [process.name() for process in processes].count("thorslave_lcr") == 2

    assert [process for process in processes if process.is_running()] == []
