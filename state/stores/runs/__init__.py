"""Threads, their runs and the queue, and all that a run leaves behind."""
