"""model.report, as a workunit's result."""

import re

PROGRAM = """
shapes := DATASET(120, TRANSFORM({REAL8 noise, REAL8 size, UTF8 kind},
    SELF.noise := HASH32(COUNTER) % 100,
    SELF.size := COUNTER,
    SELF.kind := IF(COUNTER > 60, U8'<script>', U8'猫')), DISTRIBUTED);
prepared := Datasets.fromRecords(shapes, 'kind');
trained := model.fit(model.mlp([4]), prepared, epochs := 5, learningRate := 0.1);
OUTPUT(model.report(trained, prepared), NAMED('report__html'));
OUTPUT(model.report(trained), NAMED('bare'));
OUTPUT(model.evaluate(trained, prepared).accuracy, NAMED('accuracy'));
"""


def test_a_report_covers_the_rows_of_every_worker(site):
    workunit = site.run(PROGRAM)

    page, bare = workunit["report__html"], workunit["bare"]
    assert f"<b>{workunit['accuracy']:.1%}</b>accuracy" in page
    assert "On 120 rows." in page
    assert re.findall('<tr><td>([^<]*)</td><td class="n">60<', page) == ["&lt;script&gt;", "猫"]
    assert re.search("Which fields matter.*?<td>(.*?)<", page, re.S)[1] == "size"
    assert page.endswith("</html>")
    assert ("Learning curves" in bare, "Confusion" in bare) == (True, False)
    assert workunit.trainings == 1
