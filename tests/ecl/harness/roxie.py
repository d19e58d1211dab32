"""Publishes queries on a site's Roxie, and calls them as a client would: JSON over HTTP.

Roxie listens only inside the cluster's namespace, so each client is this file, run in there.
"""

import http.client
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).parents[3] / "examples"


class Reply(NamedTuple):
    body: dict
    seconds: float

    @property
    def error(self) -> str:
        text = json.dumps(self.body)
        return text if '"Exception' in text else ""

    def __getitem__(self, name: str):
        """A result's rows, or a scalar result's value."""
        assert not self.error, self.error
        (response,) = self.body.values()
        rows = response["Results"][name]["Row"]
        return rows[0][name] if len(rows) == 1 and list(rows[0]) == [name] else rows


class Client:
    def __init__(self, site) -> None:
        command = site.cluster.command(sys.executable, "-I", "-S", __file__)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, query: str, **stored) -> Reply:
        fields = {k: {"Row": v} if isinstance(v, list) else v for k, v in stored.items()}
        print(json.dumps({query: fields}), file=self._process.stdin, flush=True)
        return Reply(*json.loads(self._process.stdout.readline()))

    def close(self) -> None:
        self._process.communicate()


def publish(site, program: Path, name: str) -> None:
    site.check("ecl", "publish", "roxie", program, f"--name={name}")


def add_package(site, name: str) -> None:
    """Makes the saved model `name` the live one of examples/serving.ecl."""
    path = site.cluster.folder / f"{name.rpartition('::')[2]}.pkg"
    path.write_text((EXAMPLES / "serving.pkg").read_text().replace("~models::churn_1", name))
    site.check("ecl", "packagemap", "add", "roxie", path, "--activate")


def _relay() -> None:
    for line in sys.stdin:
        started, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", 9876)
        connection.request("POST", "/", line.encode(), {"Content-Type": "application/json"})
        body = connection.getresponse().read()
        connection.close()
        seconds = time.perf_counter() - started
        print(json.dumps([json.loads(body), seconds]), flush=True)


if __name__ == "__main__":
    _relay()
