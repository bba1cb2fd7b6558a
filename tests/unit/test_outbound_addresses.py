"""Which resolved addresses an outbound call may go to. No connection is made."""

import pytest

from interlock.nodes.clients.guard import refusal


@pytest.mark.parametrize(
    ("address", "allowed", "verdict"),
    [
        ("93.184.216.34", [], None),
        ("10.1.2.3", [], "private"),
        ("10.1.2.3", ["10.0.0.0/8"], None),
        ("10.1.2.3", ["*.example"], None),
        ("10.1.2.3", ["crm.example:444"], "private"),
        ("::ffff:127.0.0.1", [], "private"),
        ("64:ff9b::a01:203", [], "private"),
        ("169.254.169.254", ["*", "169.254.0.0/16"], "never"),
        ("::ffff:169.254.169.254", ["*"], "never"),
        ("fe80::1", ["*"], "never"),
        ("0.0.0.0", ["*"], "not the address"),
    ],
)
def test_the_guard_judges_the_resolved_address(address, allowed, verdict):
    refused = refusal("crm.example", 443, address, allowed)
    assert refused is None if verdict is None else verdict in refused
