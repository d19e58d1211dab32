"""A publisher on loopback, and the `datasets` commands."""

import argparse
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hpcc_dl.cli.commands import datasets
from hpcc_dl.datasets import download


class Publisher(ThreadingHTTPServer):
    """Serves `body`, after one fault for each of `faults`: a status, "cut" or "stall"."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/rows.gz"
        self.body = b""
        self.faults: list[int | str] = []
        self.requests = 0


class _Handler(BaseHTTPRequestHandler):
    server: Publisher

    def do_GET(self) -> None:
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault == "stall":
            time.sleep(2 * download.TIMEOUT_SECONDS)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.server.body)))
            self.end_headers()
            self.wfile.write(self.server.body[:10] if fault == "cut" else self.server.body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def publisher(monkeypatch: pytest.MonkeyPatch) -> Iterator[Publisher]:
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES_SECONDS", (0, 0))
    with Publisher() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_datasets(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Callable[..., list[str]]:
    """Runs `hpcc-dl datasets ...` with an empty cache, and returns the lines that it prints."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    parser = argparse.ArgumentParser()
    datasets.register(parser.add_subparsers())

    def run(*words: object) -> list[str]:
        arguments = parser.parse_args(["datasets", *map(str, words)])
        arguments.run(arguments)
        return capsys.readouterr().out.splitlines()

    return run
