"""Keeps a spreadsheet from running a user's text as a formula."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that already starts with apostrophes gains one too, so that unescaping is exact.
_FORMULA = r"(['\s]*[-=+@\t\r])"


def escaped(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before whatever starts like a formula."""
    return pc.replace_substring_regex(text, f"^{_FORMULA}", r"'\1")


def unescaped(text: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'{_FORMULA}", r"\1")
