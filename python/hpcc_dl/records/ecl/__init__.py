"""Reads rows in the platform's own binary forms."""
