"""Every request passes, in order: `observe`, `admission` and `hops`.

`admission` puts `authentication`, `rate_limit` and `shedding` in order.
"""
