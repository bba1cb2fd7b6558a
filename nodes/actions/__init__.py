"""The one path of every outward call. `perform.perform_action` is the way in.

    do the arguments fit the schema?          perform
    is it a repeat, or not clearly wanted?    intent: join the waiting request, or ask the user
    does an approval or a policy hold it?     perform, admission: deny, wait for people, or go on
    is it frozen? If not, it has begun        admission
    is the run still this worker's?           send_check
    make the call
    record done, failed or unknown            ledger, outcome: unknown waits for a person

API agents, tools, external agents and `gated` functions differ only in their `Gate` and their call.

- `access`: whether a task's user may still use its agents.
- `gate`: the rules for one kind of call.
- `questions`: storing a question for people, and pausing until it is settled.
- `server_loop`: reaching the server's event loop from a user's thread or loop.
- `thread_waits`: keeping that loop free while a user's async node waits for LangChain's threads.
- `caught_pauses`: pausing a user's node although its code has caught the pause.
- `unmade`: judging a call that is never made, in a sandbox or a preview.
- `refusal`: what is said in place of an action that was not made.
- `withdrawal`: taking back a request that still waits.
- `budgets`: counting model calls, and asking for more budget.
- `external_approval`, `external_relay`: an external agent's pauses and streamed text, as our own.
"""
