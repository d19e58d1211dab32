"""The jobs, and the processes that run them for the platform."""
