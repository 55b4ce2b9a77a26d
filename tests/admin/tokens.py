"""The access control of a loopback server, whose owner needs the token only for sensitive actions."""

from proxy.server.access import AccessControl

TOKEN = "token-0123456789"


def exempt_owner_from_token(monkeypatch):
    monkeypatch.setattr(
        "tests.support.gearbox.AccessControl",
        lambda config, _: AccessControl(config, TOKEN, exempts_owner=True),
    )
