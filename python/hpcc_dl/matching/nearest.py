"""Finds each query's nearest candidates, among those that this worker has."""

from collections.abc import Iterator

from hpcc_dl.communicator import Communicator
from hpcc_dl.matching import index
from hpcc_dl.matching.hits import Vectors, circulated
from hpcc_dl.matching.settings import NearestOptions
from hpcc_dl.matching.vectors import with_distances
from hpcc_dl.progress import Listener
from hpcc_dl.records.columns import Array

_QUERIES_AT_ONCE = 2**15


def nearest(
    queries: Vectors,
    candidates: Vectors,
    options: NearestOptions,
    comm: Communicator,
    listener: Listener,
) -> Iterator[Array]:
    """Every worker calls this together, and gives its own hits for everybody's queries."""
    asked, held = map(sum, zip(*comm.all_gather([len(queries), len(candidates)]), strict=True))
    own, how = index.Index(candidates), "exactly"
    if not options.exact and held > index.EXACT_CANDIDATES and asked > index.EXACT_QUERIES:
        own = own.with_cells(queries, options.most, comm)
        how = f"in the nearest {own.probes:,} of {len(own.centres):,} cells"
    if not comm.rank:
        listener.note(f"Searching {held:,} candidates for {asked:,} queries, {how}")
    own = own.without_spare_copies(options.most)
    for piece in circulated(map(vars, queries.pieces(_QUERIES_AT_ONCE)), comm):
        yield with_distances(own.search(Vectors(**piece), options.most), options.metric)
