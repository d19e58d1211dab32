"""What the user says about their fields: which to predict, which to use, and how."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hpcc_dl.config import COUNT_LOSSES
from hpcc_dl.errors import DataError, OptionError, listing, unknown
from hpcc_dl.options import (
    COUNT,
    TEXT,
    Options,
    Rule,
    entries,
    items,
    one_of,
    option,
    quoted,
    whole,
)
from hpcc_dl.records import limits

FILE_NAME = "filename"  # the field that names a row's file, as in the platform's BLOB layout
TASKS = ("binary", "multiclass", "multilabel", "regression", "reconstruction", *COUNT_LOSSES)
ELEMENT_TYPES = ("uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64")

OF_SERIES = ("time", "series", "horizon", "season", "known", "past", "fixed")
_OF_ROWS = ("features", "exclude", "weight", "exposure", "task", "classes", "pairs")

# What each role may be told, beside its name.
_ROLES: dict[str, tuple[str, ...]] = {
    "number": (),
    "date": (),
    "category": ("vocabulary",),
    "name": ("vocabulary", "length"),
    "text": ("vocabulary", "length"),
    "tokens": ("vocabulary", "length"),
    "sequence": ("length",),
    "vector": ("shape",),
    "pixels": ("shape",),
    "image": ("shape", "fit", "page"),
    **dict.fromkeys(ELEMENT_TYPES, ("shape",)),
}
_SETTINGS = {
    "vocabulary": whole(1, limits.VOCABULARY),
    "length": whole(1, limits.SEQUENCE_LENGTH),
    "fit": one_of("resize", "crop", "pad"),
    "page": COUNT,
}


@dataclass(frozen=True)
class Role:
    """How a field is read, as in `pixels[28, 28, 1]` or `text(length = 200)`."""

    name: str
    shape: tuple[int, ...] = ()
    vocabulary: int | None = None
    length: int | None = None
    fit: str | None = None
    page: int | None = None


@dataclass(frozen=True)
class Selection(Options):
    """The arguments of `Datasets.fromRecords`."""

    target: str = option("", TEXT, "the field to predict, or several with commas between")
    features: str = option("", TEXT, "the fields to learn from (default: all the others)")
    exclude: str = option("", TEXT, "fields to leave out")
    weight: str = option("", TEXT, "a field that says how much each row counts")
    roles: str = option("", TEXT, "roles that overrule the inferred ones: 'zip: category; ...'")
    unknown: str = option("", TEXT, "values that mean unknown: 'age: 0, -1; ...', or '*: -1'")
    task: str | None = option(
        None,
        Rule(str, choices=TASKS, is_list=True),
        "the task, or each target's (default: from the target)",
    )
    classes: str = option("", TEXT, "the classes in order; of two, the second is the positive one")
    exposure: str = option("", TEXT, "a field, such as years insured, that the target grows with")
    pairs: str = option("", TEXT, "to match records: the prefixes of two sides, as in left_,right_")
    # These are for `Datasets.series`.
    time: str = option("", TEXT, "to forecast: the field of dates, timestamps or step numbers")
    series: str = option("", TEXT, "the fields that tell series apart (default: there is one)")
    horizon: int | None = option(None, whole(1, limits.HORIZON), "how many steps to forecast")
    season: int | None = option(
        None, whole(1, limits.SEASON), "the steps in a season (default: from the dates)"
    )
    known: str = option("", TEXT, "fields that are known in advance, such as planned prices")
    past: str = option("", TEXT, "fields that are known only for the past")
    fixed: str = option("", TEXT, "fields that stay the same throughout a series")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in filter(self.__getattribute__, _OF_ROWS if self.time else OF_SERIES):
            raise OptionError(
                f"{name}: expected none for series. Name the fields to use in known, past or fixed."
                if self.time
                else f"time: expected the field that orders a series, since {name} is given."
            )
        if self.pairs and [len(self.prefixes), len({*map(str.lower, self.prefixes)})] != [2, 2]:
            raise OptionError(
                f"pairs: expected two different prefixes, as in left_,right_, "
                f"received {listing(map(quoted, self.prefixes))}."
            )

    @property
    def prefixes(self) -> list[str]:
        return items(self.pairs)

    def sides(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each field that both sides of a pair have, its two columns."""
        if not (prefixes := [prefix.lower() for prefix in self.prefixes]):
            return {}
        found: dict[str, dict[str, str]] = {prefix: {} for prefix in prefixes}
        for name in names:  # where one prefix starts the other, the longer has first claim
            for prefix in sorted(filter(name.lower().startswith, prefixes), key=len)[-1:]:
                found[prefix][name[len(prefix) :].lower()] = name
        left, right = found.values()
        if not left.keys() & right.keys():
            raise OptionError(
                f'pairs: expected a field whose name follows both "{self.prefixes[0]}" and '
                f'"{self.prefixes[1]}", received the fields {listing(names)}.'
            )
        return {
            name[len(prefixes[0]) :].lstrip("_. ") or name: [name, right[rest]]
            for rest, name in left.items()
            if rest in right
        }

    def check_series(self, names: Sequence[str]) -> None:
        """For training. The target under another name would be the future, given as an input."""
        if not self.horizon:
            raise OptionError("horizon: expected the number of steps to forecast, received none.")
        uses = {one_field(each, getattr(self, each), names): each for each in ("target", "time")}
        if len(uses) == 1:
            raise OptionError(
                f'time: expected another field than the target, received "{self.time}".'
            )
        for argument in ("series", "known", "past", "fixed"):
            for name in resolve(argument, items(getattr(self, argument)), names):
                if name in uses and (uses[name], argument) != ("series", "fixed"):
                    raise OptionError(f'{argument}: "{name}" is already named in {uses[name]}.')
                uses[name] = argument

    def target_fields(self, names: Sequence[str]) -> list[str]:
        return resolve("target", items(self.target), names)

    def weight_field(self, names: Sequence[str]) -> str | None:
        return one_field("weight", self.weight, names) if self.weight else None

    def exposure_field(self, names: Sequence[str]) -> str | None:
        self._refuse_target("exposure", self.exposure, names, "so it cannot be the exposure.")
        return one_field("exposure", self.exposure, names) if self.exposure else None

    def feature_fields(self, names: Sequence[str], has_files: bool = False) -> list[str]:
        """Beside the files themselves, their names are learnt from only on request."""
        if len(names) > limits.FIELDS:
            raise DataError(f"Expected at most {limits.FIELDS:,} fields, received {len(names):,}.")
        targets = self.target_fields(names)
        named = resolve("features", items(self.features), names)
        self._refuse_target("features", self.features, names, "so it cannot be a feature.")
        if (exposure := self.exposure_field(names)) in named:
            raise OptionError(f'features: "{exposure}" is the exposure, so it cannot be a feature.')
        left_out = {*targets, exposure, *resolve("exclude", items(self.exclude), names)}
        if not named:
            left_out.add(self.weight_field(names) or "")
        if has_files and not named:
            left_out |= {name for name in names if self._only_names_files(name)}
        chosen = [name for name in named or names if name not in left_out]
        if not chosen:
            raise OptionError("No field is left to learn from. Check features and exclude.")
        return chosen

    def roles_by_field(self, names: Sequence[str]) -> dict[str, Role]:
        given = entries("roles", self.roles, ";", "postcode: category")
        self._refuse_target("roles", ",".join(given), names, "which has no role. Name a task.")
        return {
            name: _parse_role(name, text)
            for fields, text in given.items()
            for name in resolve("roles", items(fields), names)
        }

    def unknown_by_field(self, names: Sequence[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in names}
        needed = {self.weight_field(names): "weight", self.exposure_field(names): "exposure"}
        for fields, values in entries("unknown", self.unknown, ";", "age: 0, -1").items():
            if items(fields) == ["*"]:
                # A target's 0 or -1 is nearly always a class, so only its own entry blanks it.
                covered = set(names) - {*self.target_fields(names), *needed}
            else:
                covered = set(resolve("unknown", items(fields), names))
            for name in covered:
                if use := needed.get(name):
                    raise OptionError(f'unknown: "{name}" is the {use}, which every row must have.')
                found[name] += items(values)
        return found

    def _only_names_files(self, name: str) -> bool:
        with_roles = items(",".join(entries("roles", self.roles, ";", "postcode: category")))
        return name.lower() == FILE_NAME and FILE_NAME not in map(str.lower, with_roles)

    def _refuse_target(self, argument: str, listed: str, names: Sequence[str], why: str) -> None:
        targets = {name.lower() for name in self.target_fields(names)}
        for name in items(listed):
            if name.lower() in targets:
                raise OptionError(f'{argument}: "{name}" is the target, {why}')


def resolve(argument: str, wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Matches names in any letter case. A nested record's name stands for all its members."""
    by_lower = {name.lower(): name for name in names}
    found: list[str] = []
    for name in wanted:
        if name.lower() in by_lower:
            found.append(by_lower[name.lower()])
        elif members := [
            n for lower, n in by_lower.items() if lower.startswith(f"{name.lower()}.")
        ]:
            found += members
        else:
            raise OptionError(unknown(f"{argument}: the field", name, names))
    return list(dict.fromkeys(found))


def one_field(argument: str, wanted: str, names: Sequence[str]) -> str:
    found = resolve(argument, items(wanted), names)
    if len(found) != 1:
        raise OptionError(f'{argument}: expected one field, received {len(found)} in "{wanted}".')
    return found[0]


def _parse_role(field: str, text: str) -> Role:
    place = f'roles, field "{field}"'
    parts = re.fullmatch(r"(\w+)\s*(?:\[([\d\s,]*)\])?\s*(?:\((.*)\))?", text.lower())
    if not parts:
        raise OptionError(
            f"{place}: expected a role such as category, pixels[28, 28, 1] or "
            f'text(length = 200), received "{text}".'
        )
    name, sizes = parts[1], re.findall(r"\d+", parts[2] or "")
    shape = tuple(COUNT.parse(f"{place}, shape", size) for size in sizes)
    if name not in _ROLES:
        raise OptionError(unknown(f"{place}: the role", name, _ROLES))
    if shape and ("shape" not in _ROLES[name] or math.prod(shape) > limits.ROW_BYTES):
        raise OptionError(f"{place}: the role {name} cannot have the shape {list(shape)}.")
    if name == "image" and (len(shape) == 1 or shape[2:] not in ((), (1,), (3,))):
        raise OptionError(
            f"{place}: expected an image's [height, width] or [height, width, channels], with 1 or "
            f"3 channels, received {list(shape)}."
        )
    settings = {}
    for setting in items(parts[3] or ""):
        key, _, value = map(str.strip, setting.partition("="))
        if key not in _SETTINGS:
            raise OptionError(unknown(f"{place}: the setting", key, _SETTINGS))
        if key not in _ROLES[name]:
            raise OptionError(f"{place}: the role {name} has no {key}.")
        settings[key] = _SETTINGS[key].parse(f"{place}, {key}", value)
    return Role(name, shape, **settings)
