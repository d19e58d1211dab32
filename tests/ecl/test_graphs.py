"""Graphs train from ECL, and a trained one learns new classes."""

import pytest

# Which desk takes a ticket follows from both fields, so it needs both of the network's inputs.
PROGRAM = """
tickets := DATASET(600, TRANSFORM({STRING note; REAL waited; STRING desk; REAL cost; REAL delay},
    SELF.note := IF(COUNTER % 2 = 0, 'server is down', 'all is well'),
    SELF.waited := COUNTER % 5 + IF(COUNTER % 3 = 0, 20, 0),
    SELF.desk := MAP(COUNTER % 6 = 0 => 'alarm', COUNTER % 2 = 0 => 'repairs', 'sales'),
    SELF.cost := 100 + 10 * SELF.waited,
    SELF.delay := IF(COUNTER % 2 = 0, 50, 5)));
chosen := 'note, waited';
early := Datasets.fromRecords(tickets(desk != 'alarm'), 'desk', chosen, roles := 'note: text');
every := Datasets.fromRecords(tickets, 'desk', chosen, roles := 'note: text');
amounts := Datasets.fromRecords(tickets, 'delay, cost', chosen, roles := 'note: text');

words := model.add.embedding(model.add.input(model.init(), 'note'), 4);
reading := model.add.label(model.add.GlobalAveragePooling1D(words), 'reading');
facts := model.add.label(model.add.dense(model.add.input(reading, 'waited'), 'tanh', 8), 'skip');
deeper := model.add.total(model.add.dense(facts, 'tanh', 8), ['skip']);
network := model.add.head(model.add.concatenate(deeper, ['reading']));
two := model.fit(network, early, epochs := 1, learningRate := 0.05);
three := model.fit(network, every, startFrom := two, freeze := 'skip', epochs := 2, learningRate := 0.05);
desks := model.score(three, tickets);
OUTPUT(COUNT(desks(prediction = desk)), NAMED('right'));

heads := model.add.head(model.add.branch(model.add.head(deeper, 'cost'), 'reading'), 'delay');
figures := model.score(model.fit(heads, amounts, epochs := 5, learningRate := 0.05), tickets);
OUTPUT(AVE(figures, ABS(outputs[1] - delay)), NAMED('delay'));
OUTPUT(AVE(figures, ABS(outputs[2] - cost)), NAMED('cost'));
"""


def test_two_inputs_and_a_skip_learn_a_new_class_or_feed_two_heads(site):
    workunit = site.run(PROGRAM, "thor")

    assert workunit["right"] == 600
    assert any("gains classes, after its own 2: alarm" in w for w in workunit.messages("Warning"))
    # To guess each target's mean would be out by 22.5 and by 89.
    assert workunit["delay"] == pytest.approx(0, abs=2)
    assert workunit["cost"] == pytest.approx(0, abs=9)
