"""How a workflow's rows move on, each time in one transaction."""
