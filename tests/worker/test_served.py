"""How long Roxie's process trusts the version that a query has read."""

import hashlib
from types import SimpleNamespace

from hpcc_dl.embed import served


def kept(content):
    version = hashlib.sha256(content).hexdigest().encode()
    served.keep(version, [SimpleNamespace(part=1, bytes=content + version)], "{}")
    return version


def test_a_version_stands_for_one_query_until_the_second_ends(monkeypatch):
    monkeypatch.setattr(served, "_kept", {})
    old, clock = kept(b"old"), SimpleNamespace(time=lambda: 100.0, monotonic=lambda: 0.0)
    monkeypatch.setattr(served, "time", clock)

    assert served.see("churn", old)
    clock.time = lambda: 100.99
    assert (served.current("churn"), served.current("fraud")) == (old.decode(), "")
    clock.time = lambda: 101.0
    assert served.current("churn") == ""

    served.see("churn", old)
    assert not served.see("churn", b"a version that is still to be loaded")
    assert served.current("churn") == ""
