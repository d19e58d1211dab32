"""What the platform and the command line can ask for."""

import hpcc_dl.networks  # noqa: F401 (it readies the environment for Keras and torch)
