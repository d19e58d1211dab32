"""The `hpcc-dl` command, which runs the jobs that ECL runs."""

import hpcc_dl.networks  # noqa: F401 (it readies the environment for Keras and torch)
