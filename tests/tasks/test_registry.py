"""Only tasks/ knows which tasks there are. import-linter keeps their classes in there."""

import re
from pathlib import Path

import hpcc_dl
from hpcc_dl import config
from hpcc_dl.records import selection
from hpcc_dl.tasks.registry import TASKS


def test_the_options_offer_every_task_and_every_metric():
    assert tuple(TASKS) == (*selection.TASKS, "forecasting")  # which Datasets.series asks for
    monitors = {name for task in TASKS.values() for name in task.monitors}
    assert {"loss", *monitors} == set(config.METRICS)


def test_nothing_else_names_a_task_or_compares_its_name():
    root = Path(hpcc_dl.__file__).parent
    asking = re.compile(rf"""["']({"|".join(TASKS)})["']|task(\.name)? (==|!=|in|not in) [("']""")
    found = [
        (str(path.relative_to(root)), line.split()[0])
        for path in [*root.rglob("*.py"), *root.rglob("*.html")]
        if not path.is_relative_to(root / "tasks")
        for line in path.read_text().splitlines()
        if asking.search(line)
    ]
    assert sorted(found) == [
        ("config.py", '*("kl_divergence",'),  # poisson, gamma and tweedie are losses too
        ("config.py", "COUNT_LOSSES"),
        *[("networks/lowering/normalisation.py", "scale,")] * 2,  # and gamma is a weight in Keras
        ("records/selection.py", "TASKS"),
    ]
