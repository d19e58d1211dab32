"""Encoders: each is fitted to one field's training rows, and turns that field into an array."""
