"""Tells of the bad rows that the workers have skipped. Every worker calls these together."""

from itertools import chain

from hpcc_dl.communicator import Communicator
from hpcc_dl.data.skipping import Skipped
from hpcc_dl.errors import DataError
from hpcc_dl.records.columns import Array

_NAMED = 3


def warnings(skipped: Skipped, comm: Communicator) -> list[str]:
    """Of those met since the last call."""
    reasons = dict(skipped.reasons)  # a thread may be adding to them
    own = sorted(reasons.keys() - skipped.reported)
    met = comm.all_gather([own, [reasons[ordinal] for ordinal in own[:_NAMED]]])
    ordinals = {ordinal for theirs, _ in met for ordinal in theirs}
    if not ordinals:
        return []
    skipped.reported.update(ordinals)
    named = {
        ordinal: why for theirs, whys in met for ordinal, why in zip(theirs, whys, strict=False)
    }
    first = [named[ordinal] for ordinal in sorted(named)[:_NAMED]]
    rest = len(ordinals) - len(first)
    ending = f" And {rest:,} more." if rest else ""
    return [
        f"Skipped {len(ordinals):,} bad row{'s' * (len(ordinals) > 1)}. {' '.join(first)}{ending}"
    ]


def check_some_are_good(is_bad: Array, skipped: Skipped, comm: Communicator) -> None:
    first = [why for _, why in sorted(dict(skipped.reasons).items())[:1]]
    rows, bad, whys = zip(*comm.all_gather([len(is_bad), int(is_bad.sum()), first]), strict=True)
    if sum(bad) == sum(rows) > 0:
        why = next(chain.from_iterable(whys))
        raise DataError(f"Expected some good rows, but all {sum(bad):,} are bad. {why}")
