"""The file of sign-on providers, and whom its `require` admits."""

import pytest
import yaml

from interlock.server.auth.providers import ProviderSpec, read_providers
from interlock.state.base.errors import SetupError, UnauthenticatedError

GOOD = {"issuer": "https://login.example", "audience": "x", "org": "acme"}


@pytest.mark.parametrize(
    ("providers", "cause"),
    [
        ({"a": GOOD | {"issuer": "http://login.example"}}, "a: issuer: must be an https"),
        ({"a": GOOD | {"org": None}}, "either org, or org_claim and orgs"),
        ({"a": GOOD | {"org": None, "org_claim": "tenant"}}, "either org, or org_claim and orgs"),
        ({"a": GOOD | {"audience": None}}, "give client_id"),
        ({"a": GOOD | {"client_secret_env": "NO_SUCH_SECRET"}}, "NO_SUCH_SECRET is not set"),
        ({"a": GOOD | {"require": "a ==="}}, "require: .* is not a JMESPath"),
        ({"a": GOOD | {"require": 'hd == "example.com"'}}, "require: .* as 'example.com'"),
        ({"a": GOOD | {"require": "email_verified == true"}}, "require: .* write `true`"),
        ({"a": GOOD | {"role": {}}}, "a: role: "),
        ({"a": GOOD, "b": GOOD}, "b: issuer: is another provider's too"),
        ({"a:b": GOOD}, "a:b: name: "),
        ({"auth": GOOD}, "reserved"),
        ([GOOD], "must map each provider's name"),
    ],
)
def test_a_mistake_in_the_providers_file_is_named(tmp_path, providers, cause):
    (tmp_path / "sso.yaml").write_text(yaml.safe_dump(providers))
    with pytest.raises(SetupError, match=cause):
        read_providers(tmp_path / "sso.yaml")


@pytest.mark.parametrize(
    ("require", "claims", "admitted"),
    [
        ("hd == 'example.com'", {"hd": "example.com"}, True),
        ("hd == 'example.com'", {}, False),
        ("hd == domain", {}, False),
        ("hd != 'other.example'", {}, False),
        ("level != `0`", {"level": "0"}, False),
        ("!suspended", {}, False),
        ("!not_null(suspended, `false`)", {}, True),
        ("email_verified", {"email_verified": "yes"}, False),
        ("email_verified && sub == '7'", {"email_verified": "false"}, False),
        ("hd == 'example.com' || sub == '7'", {}, True),
    ],
)
def test_an_account_gets_in_only_if_what_is_required_is_known_to_be_true(require, claims, admitted):
    provider = ProviderSpec.parse(GOOD | {"require": require})
    if admitted:
        assert provider.account("staff", {"sub": "7", **claims}).org == "acme"
    else:
        with pytest.raises(UnauthenticatedError, match="does not meet"):
            provider.account("staff", {"sub": "7", **claims})


def test_the_providers_file_keeps_values_as_typed_and_refuses_a_repeated_key(tmp_path):
    path = tmp_path / "sso.yaml"
    path.write_text("staff:\n  issuer: https://login.example\n  org: no\n  audience: 0123\n")
    staff = read_providers(path)["staff"]
    assert (staff.org, staff.audience) == ("no", "0123")
    path.write_text(path.read_text() + "  org: other\n")
    with pytest.raises(SetupError, match="line 5: org comes twice"):
        read_providers(path)
