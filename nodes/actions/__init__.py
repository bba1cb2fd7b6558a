"""The one path of every outward call. `path.perform_action` is the way in.

the arguments fit the schema                          path
  -> a repeat, or not clearly asked for?              doubts: join the waiting one, or ask the user
  -> the approval policy                              path: wait for people, or go on
  -> ledger: begun, while the worker holds the run    ledger
  -> the call
  -> ledger: done, failed or unknown                  outcome: unknown waits for a person

API agents, tools, external agents and `gated` functions differ only in their `Gate` and their call.
"""
