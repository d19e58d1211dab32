"""What a search may try, what it tries next, and what it has found."""
