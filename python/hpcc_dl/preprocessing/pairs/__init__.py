"""Rows that hold two records, which are compared field by field."""
