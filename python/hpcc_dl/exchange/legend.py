"""The JSON inside every exported file, which says what its inputs and outputs mean."""

import dataclasses
import json
from typing import Any

import numpy as np

from hpcc_dl.errors import ModelError
from hpcc_dl.exchange.fields import Input, inputs_of
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.preprocessing.encoders.numbers import Number
from hpcc_dl.preprocessing.features import Sequence
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.tasks.base import Task

FORMAT = 1
KEY = "hpcc_dl"

_TOKENS = (
    "2 + its place in the vocabulary, counted from 0, or 1 if it is not there. Cut the row to its "
    "length, or pad its end with 0. An empty row is a single 1."
)
_BY_ROLE = {
    "number": "The number itself, or NaN if it is missing.",
    "date": "Days since 1970-01-01, or NaN if it is missing.",
    "category": "1 + the place of its text in the vocabulary, counted from 0, or 0 if it is not "
    "there. A missing value is '', a whole number has no decimal point, a boolean is true or "
    "false, and trailing spaces do not count.",
    "text": "Split it in lower case into runs of letters, marks and digits. A Han, Hiragana, "
    f"Katakana or Thai character stands alone. Each word is {_TOKENS}",
    "tokens": f"Each element is {_TOKENS}",
    "subwords": "1 + each id that the Hugging Face tokenizer gives, cut to its length with the "
    "special tokens kept. Pad the end with 0.",
    "vector": "The numbers themselves, or NaN where one is missing.",
    "sequence": "1 for each step, after a 0 for each that is lacking. The steps' own fields are "
    "padded at the front too, and a longer row keeps its last steps.",
    "pixels": "Pixels from 0 to 255.",
    "image": "The image upright, as RGB or grey pixels from 0 to 255, brought to this height and "
    "width as `sizing` says: resize stretches it, crop keeps its middle, and pad adds black.",
}
_INNER = (
    "The fields that lie side by side in each input of the bare network, which is all that a "
    "safetensors file holds. A number is 3 * asinh((x - centre) / (3 * spread)), or 0 if it is "
    "missing or the spread is 0, then 1 for a missing one where marks_missing. A spread of -1 "
    "leaves it as it is. A date has the sine and cosine of its place in a year of 365.2425 days "
    "and in a week before that mark. Flags are each category one-hot, with code 0 left off. Ids "
    "count on from the previous field's. Pixels are divided by 255, and other arrays are "
    "x * scale + shift. A regression's outputs are standardised by means and deviations."
)
_PRECISION = 1e-3  # of a field's spread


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
        legend = json.loads(text)
        if legend["format"] != FORMAT:
            raise ModelError(
                f"It was exported in format {legend['format']}, and this runtime reads format "
                f"{FORMAT}. Upgrade the runtime with scripts/install."
            )
        return Origin.from_json(legend["origin"])
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f'Its "{KEY}" entry is damaged: {error!r}.') from error


def warnings(preprocessing: Preprocessing) -> list[str]:
    return [
        f'Field "{each.field}" lies near {encoder.centre:.10g} and varies by {encoder.spread:.3g}, '
        "which float32 cannot resolve. The file's predictions may differ from the model's."
        for each in inputs_of(preprocessing)
        if isinstance(encoder := each.feature.encoder, Number)
        and 0 < encoder.spread * _PRECISION < np.spacing(np.float32(abs(encoder.centre)))
    ]


def _input(each: Input) -> dict[str, Any]:
    feature, encoder = each.feature, each.feature.encoder
    settings = dataclasses.asdict(encoder)  # type: ignore[call-overload]
    if isinstance(encoder, Sequence):
        del settings["members"]  # which are inputs of their own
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
