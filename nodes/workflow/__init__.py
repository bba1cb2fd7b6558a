"""Running a workflow: each step is a task of its own, and all progress is in rows."""
