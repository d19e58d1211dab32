"""The training loop, and all that runs a network on a device."""

import hpcc_dl.networks  # noqa: F401 (it readies the environment for Keras and torch)
