"""Counting the LangChain models and tools that a graph in code calls by itself.

- `callbacks`: hearing of each call, on whichever thread it is made.
- `contents`: what a trace keeps of what each call was given and gave back.
- `interception`: getting hold of a chat model's call, where a budget or a limit covers it.
- `held_call`: making that call within its reservation. `caps` puts a cap on its reply.
- `tally`: one attempt's calls: admitting them under its budgets, pricing and recording them.
"""
