import re
from dataclasses import dataclass

import pytest

from hpcc_dl.errors import OptionError
from hpcc_dl.options import COUNT, FLAG, POSITIVE, Options, entries, items, one_of, option


@dataclass(frozen=True)
class Sample(Options):
    batch_size: int = option(32, COUNT, "")
    rate: float | None = option(None, POSITIVE, "")
    optimizer: str = option("adam", one_of("adam", "sgd"), "")


def test_values_take_their_canonical_form_and_null_means_unset():
    sample = Sample.of({"batch_size": None, "rate": 1, "optimizer": "SGD"})
    assert (sample.batch_size, repr(sample.rate), sample.optimizer) == (32, "1.0", "sgd")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"batchsize": 1}, 'Option "batchsize" is unknown. Did you mean "batch_size"?'),
        ({"batch_size": 0}, "batch size: expected a whole number of at least 1, received 0."),
        ({"batch_size": True}, "received True."),
        ({"batch_size": 1.5}, "received 1.5."),
        ({"rate": float("nan")}, "rate: expected a number above 0, received nan."),
        ({"optimizer": "adamm"}, 'Optimizer "adamm" is unknown. Did you mean "adam"?'),
    ],
)
def test_a_wrong_option_is_refused(given, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        Sample.of(given)


def test_values_are_read_from_text():
    assert [COUNT.parse("", "3"), POSITIVE.parse("", "1e-3")] == [3, 0.001]
    assert FLAG.parse("", "FALSE") is False
    with pytest.raises(OptionError, match="shuffle: expected true or false, received 'yes'"):
        FLAG.parse("shuffle", "yes")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a ,, b,", ["a", "b"]),
        ("'', \"\", ' '", ["", "", " "]),
        ("'a, b', \"it's\"", ["a, b", "it's"]),
        ("O'Brien, O'Neil", ["O'Brien", "O'Neil"]),
        ("f(1, 2), [3, 4]", ["f(1, 2)", "[3, 4]"]),
    ],
)
def test_lists_split_outside_quotes_and_brackets(text, expected):
    assert items(text) == expected


def test_entries_split_at_their_first_colon_outside_quotes():
    found = entries("unknown", "at: 00:00; 'a:b', 'c': ';', '';", ";", "")
    assert found == {"at": "00:00", "'a:b', 'c'": "';', ''"}


@pytest.mark.parametrize("text", ["age", "age:", ": 0", "'a: b'", "age: 0; age: -1"])
def test_a_malformed_or_repeated_entry_is_refused(text):
    with pytest.raises(OptionError, match="unknown: expected"):
        entries("unknown", text, ";", "age: 0")
