"""One module per stored noun, each with its own SQL."""
