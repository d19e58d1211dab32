"""The training loop, and all that runs a network on a device."""
