"""Tasks: starting one from a message, and reading how it stands."""
