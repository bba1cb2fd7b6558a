"""Runs first in each Python that the tests start, whose imports then take a quarter less time."""

import gc

gc.set_threshold(100_000, 5, 10)  # by default the collector walks all that is imported, many times
