"""Trains one model on several workers."""
