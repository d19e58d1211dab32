"""A warm one-row request to the published example, against a query that does nothing."""

from contextlib import closing

import numpy as np

from ecl.harness import roxie
from ecl.harness.workunits import CHECKOUT, Site

REQUESTS_A_ROUND = 200
CUSTOMER = {"id": 1, "plan": "family", "joined": 20220315, "monthlybill": 61.5, "complaints": 3}


def report(site: Site, rounds: int) -> None:
    churn = (CHECKOUT / "examples/churn.ecl").read_text()
    site.run(
        churn[: churn.index("OUTPUT(")]
        + """model.save(model.fit(model.mlp([64, 32]), known, epochs := 2), '~models::small');
        model.save(model.fit(model.init(), known, epochs := 2), '~models::tabular');
        model.save(model.fit(model.mlp([1600, 1600]), known, epochs := 1, batchSize := 512),
                   '~models::large');"""
    )
    (empty := site.cluster.folder / "empty.ecl").write_text("OUTPUT(1, NAMED('version'));")
    roxie.publish(site, empty, "empty")
    roxie.add_package(site, "~models::small")
    roxie.publish(site, roxie.EXAMPLES / "serving.ecl", "churn")
    print(f"\n{'Roxie, ms':32}{'median':>8}{'99%':>8}{'empty':>8}{'more':>8}")
    with closing(roxie.Client(site)) as client:
        _measure(client, rounds, "score 1 row, MLP 64-32", customers=[CUSTOMER])
        _measure(client, rounds, "score 100 rows", customers=[CUSTOMER] * 100)
        _measure(client, rounds, "explain 1 row", customers=[CUSTOMER], why=True)
        roxie.add_package(site, "~models::tabular")
        _measure(client, rounds, "score 1 row, model.tabular", customers=[CUSTOMER])
        roxie.add_package(site, "~models::large")
        _measure(client, rounds, "score 1 row, a model of 10 MB", customers=[CUSTOMER])


def _measure(client: roxie.Client, rounds: int, title: str, **request: object) -> None:
    def milliseconds(query: str, **stored: object) -> float:
        reply = client.ask(query, **stored)
        assert reply["version"]
        return 1_000 * reply.seconds

    pairs = [
        (milliseconds("churn", **request), milliseconds("empty"))
        for _ in range(20 + rounds * REQUESTS_A_ROUND)
    ]
    ours, empty = np.array(pairs[20:]).T
    figures = [*np.percentile(ours, [50, 99]), np.median(empty), np.median(ours) - np.median(empty)]
    print(f"{title:32}" + "".join(f"{figure:8.2f}" for figure in figures), flush=True)
