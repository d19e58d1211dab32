"""Runs inside the platform, on its own Python, and so uses the standard library alone."""
