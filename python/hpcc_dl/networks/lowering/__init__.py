"""Runs a Keras model as direct torch calls."""
