"""The one run path: submit, queue, execute, log, follow."""
