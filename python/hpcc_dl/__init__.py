"""The runtime of the DeepLearning bundle for HPCC Systems."""

__version__ = "2.0.0"
