"""Workflows: their specs, their inputs, and what is remembered of running them."""
