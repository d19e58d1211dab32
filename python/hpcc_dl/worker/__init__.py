"""The jobs, and the processes that run them for the platform."""

import hpcc_dl.networks  # noqa: F401 (it readies the environment for Keras and torch)
