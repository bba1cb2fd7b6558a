"""Every request passes, in order: `pacing`, `observe`, `admission` and `hops`.

`admission` puts `authentication`, `rate_limit` and `shedding` in order.
"""
