"""Runs a trained network: predicting, validating, scoring and explaining."""
