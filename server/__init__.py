"""Processes: they take requests and execute runs."""
