"""Errors whose message is written for the user, and is shown without a traceback."""

import difflib
from typing import Iterable, Type

_MOST_NAMES_LISTED, _LONGEST_NAME, _LONGEST_LINE = 20, 200, 2_000


class DeepLearningError(Exception):
    """A failure that the user can mend."""

    def __str__(self) -> str:
        """A message may quote what was received, which may be of any length."""
        return "\n".join(_shortened(line, _LONGEST_LINE) for line in super().__str__().split("\n"))


class DataError(DeepLearningError):
    """The records, or the file that holds them, cannot be used."""


class OptionError(DeepLearningError):
    """An option or the network's description is wrong."""


class ModelError(DeepLearningError):
    """A stored model is damaged, or of a format that this version does not read."""


class TrainingError(DeepLearningError):
    """Training started and could not go on."""


class WorkerError(DeepLearningError):
    """The runtime could not be reached, or one of its processes died."""


def check_format(
    what: str, found: object, latest: int, error: Type[DeepLearningError] = ModelError
) -> None:
    """Refuses something stored in a later format than this runtime knows."""
    if found not in range(1, latest + 1):
        raise error(
            f"{what} is of format {found}, and this runtime reads up to format {latest}. "
            "Upgrade the runtime with scripts/install."
        )


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Words the complaint about a name that is not among `known`, with the likeliest fix."""
    known = sorted(known)
    hint = did_you_mean(name, known) or f"Expected one of: {listing(known)}."
    return f'{kind} "{name}" is unknown. {hint}'


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggests the known name that is closest, or gives '' when none is close."""
    by_lower = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), by_lower, n=1)
    return f'Did you mean "{by_lower[close[0]]}"?' if close else ""


def listing(names: Iterable[str]) -> str:
    """Joins names for a message, cutting a long list short."""
    names = list(names)
    rest = len(names) - _MOST_NAMES_LISTED
    shown = (_shortened(name, _LONGEST_NAME) for name in names[:_MOST_NAMES_LISTED])
    return ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 4]} ... {text[-most // 4 :]}"
