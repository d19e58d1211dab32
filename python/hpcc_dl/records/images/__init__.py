"""Turns image files into pixels of one size."""
