"""Run each from the repository's root, as `uv run python -m benchmarks.NAME`."""

import sys
from pathlib import Path

# The benchmarks start their servers, and load their graphs, with the tests' code.
sys.path.append(str(Path(__file__).parent.parent / "tests"))
