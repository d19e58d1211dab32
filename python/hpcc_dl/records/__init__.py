"""Records to NumPy and back: layouts, files, encoders and targets."""
