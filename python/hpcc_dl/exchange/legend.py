"""The JSON inside every exported file, which says what its inputs and outputs mean."""

import dataclasses
import json
from typing import Any

import pyarrow as pa

from hpcc_dl import bounded
from hpcc_dl.errors import ModelError, check_format
from hpcc_dl.exchange.fields import Input, inputs_of
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.preprocessing.encoders.categories import Category
from hpcc_dl.preprocessing.encoders.names import LONGEST_NGRAM, MOST_CHARACTERS, MULTIPLIER
from hpcc_dl.preprocessing.features import Sequence
from hpcc_dl.records.labels import as_labels, without_idle_points
from hpcc_dl.tasks.base import Task

FORMAT = 2
KEY = "hpcc_dl"

_TOKENS = (
    "2 + its place in the vocabulary, counted from 0, or 1 if it is not there. Cut the row to its "
    "length, or pad its end with 0. An empty row is a single 1."
)
CATEGORY = (
    "1 + the place of its label in the vocabulary, counted from 0, or 0 if it is not there. A "
    "label is the value as text in NFC, without the spaces round it. A missing value is '', a "
    "whole number has no decimal point, and a boolean is true or false. A label that is not there "
    "stands for one that differs from it only in letter case, repeated spaces or a number's idle "
    "zeros, if just one does. Where all are words for yes and no, such as 1, true or y, it stands "
    "for the one that means the same, and failing that no is ''."
)
_NAME = (
    f"If there are no hashes: {CATEGORY} Otherwise the row starts with that code + 1 + the number "
    f"of hashes, or with 1 where the code is 0. Then take the label's first {MOST_CHARACTERS} "
    "characters in lower case, with a space at each end. From each character in turn, hash the "
    f"runs of 1 to {LONGEST_NGRAM} characters: start at 0, and for each character multiply by "
    f"{MULTIPLIER} and add its code point, modulo 2**32. Each one that is among the hashes adds 2 "
    "+ its place there, counted from 0. Cut the row to its length, or pad its end with 0."
)
_BY_ROLE = {
    "number": "The number itself, or NaN if it is missing. Where the shape ends in 2, give the "
    "nearest float32 and then what remains.",
    "exposure": "The exposure, which must be above 0. With 1, the output is the rate.",
    "date": "Whole days since 1970-01-01, or NaN if it is missing. Where has_times, give those and "
    "then the fraction of the day that has passed, in UTC if the time has a zone.",
    "category": CATEGORY,
    "name": _NAME,
    "text": "Split it in lower case into runs of letters, marks and digits. A Han, Hiragana, "
    "Katakana or Thai character stands alone, and so does an emoji or other symbol (So) where "
    f"keeps_symbols. Each word is {_TOKENS}",
    "tokens": f"Each element is {_TOKENS}",
    "subwords": "1 + each id that the Hugging Face tokenizer gives, cut to its length with the "
    "special tokens kept. Pad the end with 0.",
    "vector": "The numbers themselves, or NaN where one is missing.",
    "sequence": "1 for each step, after a 0 for each that is lacking. The steps' own fields are "
    "padded at the front too, and a longer row keeps its last steps.",
    "pixels": "Pixels from 0 to 255.",
    "image": "The image upright, as RGB or grey pixels from 0 to 255, brought to this height and "
    "width as `sizing` says: resize stretches it, crop keeps its middle, and pad adds black. "
    "A 16-bit value v becomes (v - levels[0]) * 256 // (levels[1] - levels[0]), held within 0 to "
    "255, or its top 8 bits if levels is null. What is transparent shows the grey `backdrop`.",
}
_INNER = (
    "The fields that lie side by side in each input of the bare network, which is all that a "
    "safetensors file holds. A number is 3 * asinh((x - centre) / (3 * spread)), or 0 if it is "
    "missing or the spread is 0, then 1 for a missing one where marks_missing. With a spread of "
    "0, that mark is set for a 0 too, unless it is the centre. A spread of -1 leaves it as it is. "
    "Before the mark, a date has the sine and cosine of its day's place in a year of 365.2425 "
    "days and in a week, and of its time of day where has_times. Flags are each category one-hot, "
    "with code 0 left off. Ids count on from the previous field's. Pixels are divided by 255, and "
    "other arrays are x * scale + shift. Scaled values are clipped to their bounds, where there "
    "are any. A regression's outputs are standardised by means and deviations. A count or an "
    "amount is exp(output) * rate * exposure."
)


def write(origin: Origin) -> str:
    preprocessing = origin.preprocessing
    legend = {
        "format": FORMAT,
        "inputs": [_input(each) for each in inputs_of(preprocessing)],
        "outputs": _outputs(preprocessing.task),
        "network": {
            "meaning": _INNER,
            "inputs": {
                name: [feature.name for feature in pool]
                for name, pool in preprocessing.features_by_feed.items()
            },
        },
        "origin": origin.to_json(),
    }
    return json.dumps(legend, ensure_ascii=False)


def origin_in(text: str | bytes) -> Origin:
    try:
        legend = bounded.load_json(text)
        check_format("Its legend", legend["format"], FORMAT)
        return Origin.from_json(legend["origin"])
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f'Its "{KEY}" entry is damaged: {error!r}.') from error


def labels(encoder: Category) -> list[str]:
    spelt = as_labels(pa.array(encoder.vocabulary, pa.string())).to_pylist()
    plain = without_idle_points(spelt)
    return plain if len(set(plain)) == len(plain) else spelt


def _input(each: Input) -> dict[str, Any]:
    feature, encoder = each.feature, each.feature.encoder
    settings = dataclasses.asdict(encoder)  # type: ignore[call-overload]
    if isinstance(encoder, Sequence):
        del settings["members"]  # which are inputs of their own
    if isinstance(encoder, Category):
        settings["vocabulary"] = labels(encoder)
    if each.field != feature.name:
        settings["parent"] = each.field.removesuffix(f".{feature.name}")
    return {
        **settings,
        "name": each.name,
        "field": each.field,
        "role": feature.role,
        "shape": each.shape,
        "dtype": each.dtype,
        "meaning": _BY_ROLE.get(feature.role, f"The field's bytes, read as {feature.role} values."),
        "missing": feature.unknown,
    }


def _outputs(task: Task) -> dict[str, Any]:
    fields = [field.name for field in task.fields]
    return {"task": task.name, "fields": fields, "meaning": task.meaning, **task.legend()}
