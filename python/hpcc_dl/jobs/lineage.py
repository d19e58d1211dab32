"""What a model records of where it came from: its rows, and the model that it started from."""

from dataclasses import replace
from typing import Any

from hpcc_dl.communicator import Communicator
from hpcc_dl.config import FitOptions
from hpcc_dl.data.fingerprint import Fingerprint
from hpcc_dl.models.model import Model, Provenance, version_of
from hpcc_dl.records.selection import Selection
from hpcc_dl.training.statistics import Statistics

_SPLIT = ("seed", "split", "split_by", "validation_share")
_SEEN_BEFORE = (
    "The starting model was trained on just as many rows. If these are the same ones, it knows the "
    "validation rows, whose figures will flatter it. Give it other rows to validate on."
)


class Lineage:
    def __init__(self, parent: Model | None, selection: Selection) -> None:
        self._parent, self.fingerprint = parent, Fingerprint()
        self.facts: dict[str, Any] = {"parents": [version_of(parent)] if parent else []}
        if selection.weight:
            self.facts["other_roles"] = {selection.weight.strip(): "weight"}

    def traced(self, found: Statistics, options: FitOptions, comm: Communicator) -> Statistics:
        """Notes the rows, once all have passed, and whether the parent knows the held-out ones."""
        read = [each.name for each in found.preprocessing.features if not each.is_constant]
        read += [each.name for each in found.preprocessing.task.fields]
        rows, fingerprint, checksums = self.fingerprint.of_all(comm, read)
        self.facts |= {"rows": rows, "fingerprint": fingerprint, "checksums": checksums}
        if not self._parent or found.training_rows >= found.rows:
            return found
        was = self._parent.provenance
        warnings = found.warnings + [_SEEN_BEFORE] * (found.rows == was.training_rows)
        is_known = _knows(was, found.rows, fingerprint, checksums, options)
        return replace(found, warnings=warnings, may_be_known=is_known)


def _knows(
    was: Provenance, rows: int, fingerprint: str, checksums: list[int], options: FitOptions
) -> bool:
    """Whether it was given these very rows, and did not hold out the same ones."""
    # The same rows have another fingerprint once a field is added, or is read in another type.
    is_mostly_same = 2 * sum(own in was.checksums for own in checksums) > len(checksums)
    if was.fingerprint != fingerprint and not is_mostly_same:
        return not was.fingerprint and was.training_rows == rows  # the first release kept none
    return was.training_rows >= rows or any(was.options[n] != getattr(options, n) for n in _SPLIT)
