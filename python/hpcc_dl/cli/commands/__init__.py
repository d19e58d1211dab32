"""A file for each command, or family of commands. `register` declares them to the parser."""
