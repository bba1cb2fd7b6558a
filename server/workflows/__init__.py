"""Workflows: saving, starting, reading and rewinding them."""
