"""How proxy settings are read, and what a proxy may be asked for. No connection is made."""

import os
from unittest import mock

import httpx2
import pytest

from interlock.nodes.clients.guard import check_for_proxy
from interlock.nodes.clients.proxy.rules import ProxyRules, export_to_libraries
from interlock.state.base.errors import NotSentError, SetupError
from interlock.state.base.settings import Settings, load_settings

PROXY = "http://proxy.test:3128"


def environment(**variables):
    return mock.patch.dict(os.environ, variables, clear=True)


def proxy_for(rules, url):
    proxy = rules.proxy_for(httpx2.URL(url))
    return proxy and str(proxy.url)


def test_a_proxy_is_shown_without_its_credentials():
    rules = ProxyRules.from_setting(Settings(proxy="http://ann:a%40b%2F@proxy.test:3128"))
    proxy = rules.proxy_for(httpx2.URL("https://crm.example"))
    assert (str(proxy.url), proxy.auth) == (PROXY, ("ann", "a@b/"))
    assert "ann" not in repr(rules)


@pytest.mark.parametrize(
    "text",
    [
        "socks5://ann:marker@proxy.test:1080",
        "http://ann:marker#1@proxy.test",
        "http://ann:12/marker@proxy.test",
        "http://proxy.test:99999",
        "http://proxy.test/marker.pac",
        "http://",
        "off",
    ],
)
def test_a_bad_setting_is_refused_by_name_and_not_quoted(text):
    with environment(INTERLOCK_PROXY=text), pytest.raises(SetupError) as raised:
        ProxyRules.from_setting(load_settings())
    assert str(raised.value).startswith("INTERLOCK_PROXY: ")
    assert "marker" not in str(raised.value)


def test_a_usual_variable_is_refused_only_if_it_would_be_used():
    socks = "socks5://proxy.test:1080"
    with environment(ALL_PROXY=socks, http_proxy="proxy.test:3128"):
        rules = ProxyRules.from_usual_variables()
    assert proxy_for(rules, "http://crm.example") == PROXY
    assert proxy_for(rules, "https://localhost") is None
    with pytest.raises(SetupError, match=r"^ALL_PROXY: "):
        proxy_for(rules, "https://crm.example")


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "crm.example", False),
        ("", "localhost", True),
        ("", "app.localhost.", True),
        ("", "127.8.0.1", True),
        ("", "::ffff:127.0.0.1", True),
        ("*", "crm.example", True),
        ("other.example, CRM.example", "crm.example", True),
        ("crm.example", "eu.crm.example", True),
        (".crm.example", "crm.example", True),
        ("*.crm.example", "eu.crm.example", True),
        ("crm.example", "mycrm.example", False),
        ("crm.example:443", "crm.example", True),
        ("crm.example:444", "crm.example", False),
        ("https://crm.example", "crm.example", True),
        ("http://crm.example", "crm.example", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "192.168.0.1", False),
        ("[fd00::1]:443", "fd00::1", True),
    ],
)
def test_loopback_and_no_proxy_go_directly(no_proxy, host, is_direct):
    with environment(NO_PROXY=no_proxy):
        rules = ProxyRules.from_setting(Settings(proxy=PROXY))
    assert (proxy_for(rules, httpx2.URL(scheme="https", host=host)) is None) == is_direct


@pytest.mark.parametrize(
    ("setting", "proxy", "no_proxy"),
    [
        (None, "old.test:1", "crm.example"),
        (PROXY, PROXY, "crm.example,localhost,127.0.0.1,::1"),
    ],
)
def test_libraries_are_told_of_the_setting(setting, proxy, no_proxy):
    with environment(https_proxy="old.test:1", NO_PROXY="crm.example"):
        export_to_libraries(Settings(proxy=setting))
        assert (os.environ["https_proxy"], os.environ["NO_PROXY"]) == (proxy, no_proxy)


@pytest.mark.parametrize(
    ("host", "addresses", "allowed", "verdict"),
    [
        ("crm.example", ["93.184.216.34"], [], None),
        ("crm.example", ["93.184.216.34", "10.1.2.3"], [], "private address"),
        ("crm.example", ["10.1.2.3"], ["10.0.0.0/8"], None),
        ("crm.example", ["169.254.169.254"], ["*"], "never"),
        ("crm.example", [], [], None),
        ("crm", [], [], "private name"),
        ("crm.internal.", [], [], "private name"),
        ("crm.prod.svc.cluster.local", [], ["10.0.0.0/8"], "private name"),
        ("crm.internal", [], ["*.internal"], None),
        ("Metadata.Google.Internal.", [], ["*"], "never"),
        ("10.1.2.3.", [], ["*"], "not the name"),
        ("0xa.0x10203", [], ["*"], "not the name"),
        ("crm%2einternal", [], ["*"], "not the name"),
    ],
)
def test_the_guard_judges_every_address_or_else_the_name(host, addresses, allowed, verdict):
    if verdict is None:
        check_for_proxy(host, 443, addresses, allowed)
    else:
        with pytest.raises(NotSentError) as raised:
            check_for_proxy(host, 443, addresses, allowed)
        assert verdict in raised.value.detail
