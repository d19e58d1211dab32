"""Runs a command on the nodes of a batch scheduler, and follows it."""
