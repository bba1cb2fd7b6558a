"""Approvals and their votes, the ledger of actions, and approvers' webhooks."""
