"""Threads, their runs and the queue, and all that a run leaves behind.

- `threads`: threads, their owners and their latest values.
- `new_runs`: creating runs.
- `runs`: reading runs, and moving them from one status to the next.
- `queue`: the jobs and timers that workers claim.
- `queue_limit`: how many of a user's runs may wait there.
- `crons`: runs on a schedule.
- `events`: each run's log of events.
- `messages`: the transcript of a conversation.
- `attachments`: the files that came with its messages.
- `earlier_messages`: messages that have left a graph's state, and summaries of them.
- `late_messages`: messages that wait to enter a graph's state.
- `chat_marks`: how a chat that is sent again is matched to its conversation.
- `artifacts`: plans and deliverables.
- `model_calls`: the use of models, and budgets.
- `reservations`: what the model calls under way may still spend.
- `model_failures`: calls to models that gave no reply.
- `tool_calls`: calls of ungated tools in graphs in code.
- `traces`: prompts, replies and routing choices, as pieces that a thread stores once.
- `push_configs`: the webhooks of A2A tasks.
- `checkpoints`: copying and deleting LangGraph's checkpoints.
- `pieces`: copying, rewriting and deleting what a thread's long values share.
- `tasks_aside`: paused tasks that have made way for later messages.
- `unfinished_answers`: the text of a cancelled answer, in a checkpoint.
- `items`: LangGraph's store as one user sees it.
- `retention`: finding old events and history.
"""
