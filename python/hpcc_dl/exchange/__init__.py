"""Takes models to other frameworks, and brings theirs in."""
