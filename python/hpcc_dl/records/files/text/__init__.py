"""Reads CSV, TSV and JSON Lines: first as cells of text, then as the types that those spell."""
