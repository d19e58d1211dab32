"""The layout of CSV and TSV files: separators, headers, quotes and encodings."""

import pytest

from hpcc_dl.errors import DataError, OptionError
from hpcc_dl.records.files import Hints

CLEAN = 'name,age,spent\n"Lee, Zoë",31,12.5\nBob,45,1234.75\n'
ROWS = {"name": ["Lee, Zoë", "Bob"], "age": [31, 45], "spent": [12.5, 1234.75]}
SAVED = {
    "clean": CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "bare separators": CLEAN + ",,\n , ,\n",
    "title": "Customers, 2024\n\n" + CLEAN,
    "padded title": "Customers,,\n,,\n" + CLEAN,
    "title, windows lines": ("Customers\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "comment": "# made by hand, in March\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "tabs": "name\tage\tspent\nLee, Zoë\t31\t12.5\nBob\t45\t1234.75\n",
    "bars": "name|age|spent\nLee, Zoë|31|12.5\nBob|45|1234.75\n",
    "german": "name;age;spent\nLee, Zoë;31;12,5\nBob;45;1.234,75\n",
    "spaces": 'name , age , spent \n "Lee, Zoë", 31 , 12.5\n Bob , 45, "1234.75"\n',
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after the header": CLEAN.replace("\n", ",\n", 1),
    "separator after a row": CLEAN.replace("12.5", "12.5,"),
    "pandas index": ',name,age,spent\n0,"Lee, Zoë",31,12.5\n1,Bob,45,1234.75\n',
    "no-break space": CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    "joined": CLEAN.replace("Bob", "name,age,spent\nBob"),
    "joined, with a mark": CLEAN.replace("Bob", '\ufeff"Name","Age","Spent"\nBob'),
    "joined, and ragged": CLEAN.replace("Bob", "\ufeffname,age,spent,\nBob"),
    "padded with NUL": CLEAN.replace("Bob", "Bob\0"),
    "decomposed accent": CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_clean_rows_however_it_was_saved(load, form):
    assert load(SAVED[form]).to_pydict() == ROWS


@pytest.mark.parametrize("form", ["clean", "title", "separator line", "spaces", "pandas index"])
def test_utf8_may_have_a_byte_order_mark(load, form):
    assert load(SAVED[form].encode("utf-8-sig")).to_pydict() == ROWS


@pytest.mark.parametrize(
    ("city", "encoding", "line"),
    [
        ("Zoë", "cp1252", 2),
        ("Győr", "cp1250", 2),  # which Windows-1252 would read as Gyõr
        ("Москва", "cp1251", 2),
        ("とうきょう", "shift_jis", 2),
        ("Győr", "utf-16", 1),
        ("York", "utf-16-le", 1),  # these two are valid UTF-8
        ("York", "utf-16-be", 1),
        ("Győr", "utf-32", 1),
    ],
)
def test_any_other_encoding_must_be_named(load, city, encoding, line):
    content = f"city,size\r\n{city},13\r\n".encode(encoding)
    with pytest.raises(DataError, match=rf"data.csv: Line {line}: expected UTF-8 .*--encoding cp"):
        load(content)
    assert load(content, encoding=encoding).to_pylist() == [{"city": city, "size": 13}]


def test_a_byte_order_mark_is_no_part_of_a_name_in_a_named_encoding(load):
    assert load(f"\ufeff{CLEAN}".encode("utf-16-le"), encoding="utf-16-le").to_pydict() == ROWS


@pytest.mark.parametrize(
    ("content", "encoding", "line"),
    [
        (CLEAN.encode("utf-16"), "cp1252", 1),
        (CLEAN.encode("utf-16-le"), "utf-16", 1),
        (CLEAN.encode("utf-16") + b"x", "utf-16", 4),
        ("city\nYork\nŤok\n".encode("cp1250"), "cp1252", 3),
    ],
)
def test_a_file_that_is_not_in_the_named_encoding_is_refused(load, content, encoding, line):
    with pytest.raises(DataError, match=f"Line {line}: expected {encoding} text"):
        load(content, encoding=encoding)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_byte_late_in_a_large_file_is_found_on_its_line(load, end):
    start = f"name,n{end}" + f"Zoë \ufffd {'x' * 30},1{end}" * 60_000
    with pytest.raises(DataError, match="Line 60,002: expected UTF-8"):
        load(start.encode() + f"José,2{end}Bob,3{end}".encode("cp1252"))


def test_quoted_values_keep_line_breaks_and_quotes(load):
    table = load('note,n\n"one\n\ntwo",1\n"a ""b""",2\n5" disk,3\n')
    assert table["note"].to_pylist() == ["one\n\ntwo", 'a "b"', '5" disk']


def test_a_value_may_be_a_columns_name(load):
    assert load("from,to\nto,to\n").to_pydict() == {"from": ["to"], "to": ["to"]}
    assert load("word\nword\n").to_pydict() == {"word": ["word"]}


def test_a_single_column_may_hold_separators(load):
    assert load("note\na;b\nc\nd\n")["note"].to_pylist() == ["a;b", "c", "d"]


def test_a_file_without_a_header_needs_columns(load):
    content = "|exported today\n39, clerk, ?\n50, baker, 7\n"
    with pytest.raises(DataError, match=r"Line 2: expected a header row.*3 columns with --columns"):
        load(content)
    assert load(content, columns=["age", "job", "hours"]).to_pydict() == {
        "age": [39, 50],
        "job": ["clerk", "baker"],
        "hours": [None, 7],
    }


@pytest.mark.parametrize("names", [["0", "1", "2"], ["id", "5", "10"], ["2022", "2023", "2024"]])
def test_numbers_can_be_names(load, names):
    assert load(",".join(names) + "\n7,8,9\n").column_names == names


def test_an_unnamed_column_of_labels_is_kept(load):
    assert load(",mpg\nFiat,32\n").to_pydict() == {"column_1": ["Fiat"], "mpg": [32]}


def test_a_header_alone_gives_columns_without_rows(load):
    assert load("a,b\n").to_pydict() == {"a": [], "b": []}


def test_a_named_separator_is_used(load):
    assert load("a b\n1  2\n", separator=" ").to_pydict() == {"a": [1], "b": [2]}
    assert load("a\tb\n1\t2\n", separator="tab").to_pydict() == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        ("age,Age\n1,2\n", '"age" and "Age" have the same name'),
        ("a,b\n1,2\n\n3\n4,5\n", "Line 4: expected 2 values, one for each column, received 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", 'Line 3: expected 2 values.*"3,4,5"'),
        ("a,b,c\nw,x\ny,z\n", "Line 2: expected 3 values"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Line 3: a quote is opened"),
        ("a,b\n1,2\nb,a\n3,4\n", "header comes again, with its columns in another order"),
        ("who,mass\n,kg\nA,1\nB,2\n", r"Line 2: .* a row of units \(kg\)"),
        ("id,mass\n,-\n7,1\n8,2\n", "Line 2: .* a row of units"),
        ("north,yes\nsouth,yes\nnorth,no\n", "Line 1: expected a header row"),
        ("shop,sales\nA,1\nB,2\nTotal,3\n", r"row 3 \(line 4\), holds totals"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(DataError, match=message):
        load(content)


@pytest.mark.parametrize("option", ["separator", "decimal", "encoding", "date_order"])
def test_a_bad_override_names_its_flag(option):
    with pytest.raises(OptionError, match="--" + option.replace("_", "-")):
        Hints(**{option: "wrong"})
