"""What training on series adds, before and after the usual loop."""
