"""What people do with workflows. `state.scheduler` moves their steps on.

saving       Saving a workflow
references   Checking that what a workflow names exists
payloads     What a request to plan or to build may carry
plans        Making, checking and editing a plan that is a workflow
starting     Starting an execution, with all that it names pinned
executions   Executions as clients see them
rewind       Taking an execution back to a step, and resuming one that has failed
"""
