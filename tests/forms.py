"""Makes a random table, and writes it in each form that a model can be given."""

import csv
import io
import json
import random
import unicodedata
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

PASSED_THROUGH = ("id", "balance", "phone")
ROLES = {
    "amount": "number",
    "visits": "number",
    "account": "category",
    "town": "category",
    "member": "number",
    "joined": "date",
    "seen": "date",
    "remark": "text",
    "surname": "name",
}
ECL_LAYOUT = """{UNSIGNED8 id; DECIMAL30_4 balance; STRING phone; REAL8 amount; INTEGER2 visits;
    DECIMAL21 account; STRING20 town; BOOLEAN member; UNSIGNED4 joined; STRING seen; UTF8 remark;
    UNICODE surname; STRING3 label}"""

_TOWNS = ["São Paulo", "Köln", "Łódź", "Aix en Provence", "L'Aquila", "東京"]
_WORDS = ["the", "café", "was", "never", "open,", "très", "late;", '"good"', "again", "🙂", "bill"]
_SYLLABLES = ["an", "ber", "cé", "do", "el", "fu", "gar", "hü", "is", "jo", "ka", "lin", "mø"]
_ENDINGS = {"sí": "ez", "no": "sson"}  # by label; a name that tells nothing is taken for a key


def random_table(seed, count=120):
    rng = random.Random(seed)
    first_account = rng.randrange(10**20, 9 * 10**20)

    def mostly(value):
        return value if rng.random() > 0.1 else None

    return [
        {
            "id": rng.randrange(2**63, 2**64),
            "balance": Decimal(f"{rng.randrange(-(10**25), 10**25)}.{rng.randrange(1000):03}0"),
            "phone": rng.choice(["+", "00", "0"]) + str(rng.randrange(10**9, 10**10)),
            "amount": mostly(round(rng.gauss(1000, 900), 2)),
            "visits": rng.randrange(-5, 40),
            "account": first_account + rng.randrange(5),
            "town": mostly(rng.choice(_TOWNS)),
            "member": rng.random() < 0.5,
            "joined": mostly(date(2015, 1, 1) + timedelta(rng.randrange(3000))),
            "seen": mostly(datetime(2023, 1, 1) + timedelta(seconds=rng.randrange(10**7))),
            "remark": mostly(" ".join(rng.choices(_WORDS, k=rng.randint(4, 8)))),
            "surname": "".join(rng.choices(_SYLLABLES, k=4)).title() + _ENDINGS[label],
            "label": label,
        }
        for label in rng.choices(list(_ENDINGS), k=count)
    ]


def _delimited(spellings, missing, rows, path, encoding="utf-8", **dialect):
    """`spellings` says how the values of some columns are written."""
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(
            {
                name: missing if value is None else spellings.get(name, str)(value)
                for name, value in row.items()
            }
            for row in rows
        )


def _json_lines(rows, path):
    present = ({name: value for name, value in row.items() if value is not None} for row in rows)
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in present))


def _parquet(rows, path):
    types = {"id": pa.uint64(), "account": pa.decimal128(21), "visits": pa.int16()}
    columns = {name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]}
    pq.write_table(pa.table(columns | {"town": columns["town"].dictionary_encode()}), path)


_GERMAN = {
    "amount": lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,")),
    "member": lambda value: str(value).upper(),
    "joined": "{:%d.%m.%Y}".format,
    "seen": "{:%d.%m.%Y %H:%M:%S}".format,
}
_AMERICAN = {
    "amount": "{:,}".format,
    "visits": "{:.1f}".format,
    "town": lambda value: f" {unicodedata.normalize('NFD', value)} ",
    "member": int,
    "joined": "{0.month}/{0.day}/{0.year}".format,
    "seen": datetime.isoformat,
}
FILES = {
    "plain.csv": partial(_delimited, {}, "", lineterminator="\n"),
    "german.csv": partial(_delimited, _GERMAN, "", encoding="utf-8-sig", delimiter=";"),
    "american.tsv": partial(_delimited, _AMERICAN, "NULL", delimiter="\t"),
    "quoted.csv": partial(_delimited, {}, "", delimiter="|", quoting=csv.QUOTE_ALL),
    "rows.jsonl": _json_lines,
    "rows.parquet": _parquet,
}


def as_ecl(rows):
    """A dataset of ECL_LAYOUT. A town is UTF-8's bytes in a STRING, as a spray leaves it."""

    def sprayed(text):
        return f"(STRING)x'{text.encode().hex()}'" if text else "''"

    literals = ",\n".join(
        f"{{{row['id']}, {row['balance']}D, '{row['phone']}', {row['amount'] or 0}, "
        f"{row['visits']}, {row['account']}D, {sprayed(row['town'])}, {row['member']}, "
        f"{str(row['joined'] or 0).replace('-', '')}, '{row['seen'] or ''}', "
        f"U8'{row['remark'] or ''}', U8'{row['surname']}', {sprayed(row['label'])}}}"
        for row in rows
    )
    nan = "TRANSFER(NOFOLD(x'000000000000F87F'), REAL8)"
    return f"""PROJECT(NOFOLD(DATASET([{literals}], {ECL_LAYOUT})), TRANSFORM(RECORDOF(LEFT),
        SELF.amount := IF(LEFT.amount = 0, {nan}, LEFT.amount), SELF := LEFT))"""


def train(command, file, model):
    command(
        f"train {file} --target label --exclude {','.join(PASSED_THROUGH)} "
        f"--roles 'account: category' --mlp 8 --epochs 1 --out {model}"
    )


def scored(command, model, file):
    return list(csv.DictReader(io.StringIO(command(f"score {model} {file}"))))


def passed_through(rows):
    return [[str(row[name]) for name in PASSED_THROUGH] for row in rows]


def roles(model):
    features = model.member.preprocessing.features
    return {feature.name: feature.role for feature in features if not feature.is_constant}
