"""examples/lifecycle, by the commands of docs/review.md and in their order."""

import re
import shlex
from contextlib import closing

from ecl.harness import roxie
from ecl.harness.workunits import CHECKOUT, Workunit, wait_for

MANUAL = (CHECKOUT / "docs/review.md").read_text()
FLEX = {"id": 1, "plan": "flex", "region": "east", "tenure": 36, "monthlybill": 60, "complaints": 1}


def version_in(page):
    return re.search("<dt>Version</dt><dd>(.*?)<", page)[1]


def test_a_model_is_reviewed_goes_live_drifts_and_is_replaced(site):
    commands = iter(re.findall(r"^ecl .*", MANUAL, re.M))

    def step(name, version=""):
        command = next(commands).replace("VERSION", version)
        assert f"examples/lifecycle/{name}.ecl" in command
        words = (word.replace("examples", f"{CHECKOUT}/examples") for word in shlex.split(command))
        workunit = Workunit(site.cluster.run(*words, timeout=site.patience))
        assert not workunit.failed, workunit.text
        return workunit

    first = step("train")["report__html"]
    assert "None stands out." in first
    assert 'class="warning"' not in first
    step("promote", version_in(first))
    step("query")
    with closing(roxie.Client(site)) as client:
        before = client.ask("retention", customers=[FLEX])
        assert before["version"] == version_in(first)

        drifted = {row["field"] for row in step("monitor")["drift"] if row["drifted"]}
        assert drifted - {"(prediction)"} == {"plan"}

        retrained = step("retrain")
        better = {row["metric"]: row["better"] for row in retrained["comparison"]}
        assert better["loss"] == "challenger"
        second = retrained["report__html"]
        assert version_in(first) in second  # as its parent
        unsigned = site.attempt(
            CHECKOUT / "examples/lifecycle/promote.ecl", signed=version_in(first)
        )
        assert f"The candidate is version {version_in(second)}" in unsigned.error
        assert client.ask("retention", customers=[FLEX])["version"] == version_in(first)
        step("promote", version_in(second))

        wait_for(
            lambda: client.ask("retention", customers=[FLEX])["version"] == version_in(second),
            "Roxie to take the new model",
        )
        after = client.ask("retention", customers=[FLEX])
    # The invented truth for this customer is 0.67, and 0.09 or 0.21 on the older plans.
    assert before["scored"][0]["value"] < 0.35 < 0.5 < after["scored"][0]["value"]
    assert next(commands, None) is None
