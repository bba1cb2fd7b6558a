"""The SQL of workflows.

- `workflows`: saved workflows and their versions
- `executions`: the tasks that run workflows, and the versions that they have pinned
- `steps`: the steps of executions, their tasks, their usage and their history
"""
