"""The project that most tests' servers run."""

from pathlib import Path

CONFIG = Path(__file__).parent / "user_code" / "shared" / "langgraph.json"
