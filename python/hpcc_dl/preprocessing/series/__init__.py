"""From the rows of series to windows: a stretch of history, and the steps that follow it."""
