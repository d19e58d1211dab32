"""Runs inside the platform, on its own Python, and so uses the standard library alone.

That Python may be as old as 3.6, which has no `:=`, dataclasses, `dict | dict` or `list[int]`, and
which takes a daemon's paths and files for ASCII. The same holds for the modules that these import.
"""
