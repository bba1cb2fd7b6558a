"""Submitting, resuming, cancelling and following runs, for every protocol alike.

Submitting
    submit           The way in: authorise a run, and queue it
    assistants       From an assistant's id to the graph and the configuration to run
    node_names       Refusing a jump or a breakpoint that names no node
    room             Refusing input for which the thread's state has no room
    steering         Auditing a run that jumps, sets state or forks
    paused_tasks     What a new message does to a task that is paused
Approvals
    votes            Counting a vote, and passing a deadline
    confirming       A typed yes or no as a vote
    resume_command   A LangGraph client's resume as votes
    resume           Queueing the run that goes on after a pause
    retrying         Trying an approved action again after it has failed
    refusals         Auditing refused votes
    transcribing     Writing pauses and confirmations into the transcript
Reading
    follow           A run's events as they are logged
    answers          What a run has answered
    failure_details  Why it failed, as a viewer may read it
    past_steps       The steps that a task's graph took, each with its state
    early_ends       What it had written before it failed or was cancelled
    views            Runs and approvals as clients see them
    artifacts        A conversation's plans and deliverables
Ending
    cancel           Cancelling runs and tasks
    delete           Deleting runs and threads
    history          Deleting older checkpoints
Graphs
    config           The config that a graph runs under
    open_graph       Opening a graph outside a run
    thread_state     Reading, editing and copying a thread's state
    snapshots        Between LangGraph's objects and plain data
"""
