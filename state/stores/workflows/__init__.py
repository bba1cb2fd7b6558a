"""Saved workflows, their executions and those executions' steps."""
