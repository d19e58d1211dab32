"""Several targets in one network, each with a task of its own."""
