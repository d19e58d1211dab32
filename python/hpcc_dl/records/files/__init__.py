"""Reads the command line's files as Arrow batches, and writes scored rows as CSV."""

from hpcc_dl.records.files.folder import holds_pictures, read_pictures
from hpcc_dl.records.files.formats import format_of, read, read_batches
from hpcc_dl.records.files.hints import Hints
from hpcc_dl.records.files.notation import Notation
from hpcc_dl.records.files.text.missing import EVERY_WORD, words_among
from hpcc_dl.records.files.writer import write_csv

__all__ = [
    "EVERY_WORD",
    "Hints",
    "Notation",
    "format_of",
    "holds_pictures",
    "read",
    "read_batches",
    "read_pictures",
    "words_among",
    "write_csv",
]
