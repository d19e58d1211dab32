"""Reads the command line's files as Arrow batches, and writes scored rows as CSV."""

from hpcc_dl.records.files.folder import holds_pictures, read_pictures
from hpcc_dl.records.files.formats import format_of, read
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.writer import write_csv

__all__ = ["Hints", "format_of", "holds_pictures", "read", "read_pictures", "write_csv"]
