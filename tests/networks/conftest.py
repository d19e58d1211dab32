import hpcc_dl.networks  # noqa: F401 (it chooses the backend, before a test imports Keras)
