"""Searching and linking. Each module here is a benchmark, whose `report` takes a number of rows."""

NAMES = ["neighbours", "linking"]
