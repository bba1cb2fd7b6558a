"""Executing runs: the loop, one attempt, its end, timers and retention."""
