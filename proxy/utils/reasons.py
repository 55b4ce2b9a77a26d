"""Explanations that have a stable code, so that a UI can translate them without parsing English."""

from msgspec import Struct


class ReasonCode(Struct, frozen=True):
    code: str
    """A stable identifier, such as `gear.off`."""
    params: dict[str, str]
    """The values that the message contains, by name."""


class Reason(ReasonCode, frozen=True):
    message: str

    def __str__(self) -> str:
        return self.message


def make_reason(code: str, template: str, /, **params: str) -> Reason:
    """Returns a reason whose message is `template` formatted with `params`.

    Built-in code passes a literal `code`, which lets a test check that the dashboard translates it.
    """
    return Reason(code, params, template.format_map(params))


def get_reason_code(reason: Reason | str | None) -> ReasonCode | None:
    """Returns None for a plain string, which a third-party stage may give as its reason."""
    return ReasonCode(reason.code, reason.params) if isinstance(reason, Reason) else None
