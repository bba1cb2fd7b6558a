"""Approvals, and the record of the actions that they guard.

- `approvals`: approvals and the votes on them.
- `ledger`: each outward call, before and after it is made.
- `unknown_outcomes`: questions about writes that a stopped task left unfinished.
- `notifications`: the webhooks that tell approvers.
"""
