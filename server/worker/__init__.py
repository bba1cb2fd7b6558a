"""Executing runs and timers.

- `loop`: the worker, which claims jobs and hands them back. `heartbeat` shows that it is alive.
- `attempt`: one attempt at one run. After its `opening` it finds its `starting_point`, passes the
  `graph_stream` to the `event_log`, reads its `outcome`, and commits that in `finish`.
  `token_events` encodes its tokens, and `cancelling` stops its graph.
- `cancelled_text` and `late_outcomes`: what a cancelled run, and a task that was set aside, add to
  their conversation.
- `timers`: each kind of timer, and the rule for retries. `external_polling` is one of them.
- `retention`: removing what is old or has expired.
"""
