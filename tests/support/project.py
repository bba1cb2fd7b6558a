"""The project that most tests' servers run."""

from pathlib import Path

CONFIG = Path(__file__).parents[1] / "project" / "langgraph.json"
