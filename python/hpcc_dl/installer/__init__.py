"""What scripts/install runs, from a checkout and on the standard library alone."""
