"""The ways in which several workers combine what they learn."""

from collections.abc import Callable

from hpcc_dl.cluster.process_group import ProcessGroup
from hpcc_dl.cluster.strategies.elastic import Elastic
from hpcc_dl.cluster.strategies.local import Local
from hpcc_dl.cluster.strategies.server import Server
from hpcc_dl.cluster.strategies.sync import Sync
from hpcc_dl.training.replica import Replica
from hpcc_dl.training.strategy import Strategy

STRATEGIES: dict[str, Callable[[ProcessGroup, Replica], Strategy]] = {
    "sync": Sync,
    "local": Local,
    "elastic": Elastic,
    "server": Server,
}
