"""How a policy judges a call. All of it is pure.

- `requests`: filling in an HTTP request, for judging, showing and sending alike.
- `calls`: a call as it will be sent, and what a condition can read of it.
- `matching`, `paths`: whether a policy is about a call, however its path is spelt.
- `amounts`: what a call adds to a running total.
- `verdicts`: which rules apply, and what all policies together make of a call.
- `strictness`: whether a change to the rules may let more through.
- `wording`: a rule in words.
"""
