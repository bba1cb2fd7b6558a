"""Telling other servers what has happened here.

`approvers` announces pending approvals, and `runs` sends runs' webhooks and A2A's push
notifications. Both post through `sender`, and are tried again by the worker's timers.
"""
