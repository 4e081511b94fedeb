import json
import os

import pulsar
import pytest

from support import SECRETS, SECURE_CONTROL_URL, eventually, expect_only, refused, restart

DENIED = pulsar.AuthorizationError


def certificate(name):
    return pulsar.AuthenticationTLS(str(SECRETS / f"{name}.pem"), str(SECRETS / f"{name}.key"))


def token(name):
    return pulsar.AuthenticationToken((SECRETS / f"{name}.token").read_text())


def oauth2(name):
    key_file, issuer = str(SECRETS / f"{name}.json"), os.environ["COMPAT_ISSUER_URL"]
    return pulsar.AuthenticationOauth2(json.dumps({"issuer_url": issuer, "private_key": key_file}))


def gets_only_what_is_granted(s, role, authentication):
    s.own_namespace()
    s.connect(authentication=authentication)
    assert refused(DENIED, s.producer)
    s.policy("POST", f"permissions/{role}", ["produce"])
    eventually("the grant", lambda: not refused(DENIED, s.producer))
    assert refused(DENIED, s.subscribe)
    s.policy("POST", f"permissions/{role}", ["produce", "consume"])
    eventually("the grant", lambda: not refused(DENIED, s.subscribe))
    consumer, producer = s.subscribe(), s.producer()
    expect_only(consumer, producer, [])
    consumer.close()
    producer.close()


def is_turned_away(s, authentication):
    # The client tries again until its time is up, and then does not always say why.
    s.connect(authentication=authentication, operation_timeout_seconds=1)
    with pytest.raises(pulsar.PulsarException):
        s.producer()


def test_secure_client_certificate(s):
    gets_only_what_is_granted(s, "certificate-user", certificate("client"))
    is_turned_away(s, certificate("forged"))


def test_secure_token_across_sigkill(s):
    gets_only_what_is_granted(s, "token-user", token("client"))

    restart("SIGKILL", SECURE_CONTROL_URL)

    assert not refused(DENIED, s.producer)
    s.policy("DELETE", "permissions/token-user")
    eventually("the revocation", lambda: refused(DENIED, s.producer))
    s.policy("POST", "permissions/token-user", ["produce"])
    is_turned_away(s, token("forged"))


def test_secure_oauth2(s):
    gets_only_what_is_granted(s, "oauth2-user", oauth2("oauth2"))
    is_turned_away(s, oauth2("oauth2-stray"))


def test_secure_basic(s):
    password = (SECRETS / "password").read_text()
    gets_only_what_is_granted(s, "basic-user", pulsar.AuthenticationBasic("basic-user", password))
    is_turned_away(s, pulsar.AuthenticationBasic("basic-user", "wrong"))


def test_secure_anonymous(s):
    gets_only_what_is_granted(s, "anonymous", None)
