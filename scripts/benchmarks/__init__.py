"""Measures the bundle beside its peers, in one run."""
