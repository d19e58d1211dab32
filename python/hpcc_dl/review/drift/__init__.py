"""Drift: the summaries that a model stores of its rows, and how later rows compare with them."""
