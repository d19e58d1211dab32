"""Runs a Keras model's layers as direct torch calls on the model's own weights."""
