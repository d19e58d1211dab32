"""The runtime of the DeepLearning bundle for HPCC Systems."""

__version__ = "1.0.0"
