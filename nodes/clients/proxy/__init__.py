"""Calls through an outbound proxy.

`rules` says which proxy a call takes, and `routing` sends it that way under the outbound guard,
with the addresses from `lookups`. `sending` makes one request through a proxy, and `failures` tells
the proxy's doing from the service's.
"""
