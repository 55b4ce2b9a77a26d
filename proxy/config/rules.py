"""The options of a route's `rules`."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from proxy.clients.registry import CLIENTS
from proxy.config.errors import suggest_name
from proxy.config.options import AnyCase, Options


class RuleConditions(Options):
    purpose: Annotated[
        Literal["main", "title", "compaction", "classifier", "auxiliary", "side"] | None, AnyCase
    ] = None
    """The request's purpose, as in its record."""
    subagent: bool | None = None
    """Whether a subagent sent the request."""
    client: Annotated[str | None, AnyCase] = None
    """The client's name, as in the record."""
    min_input_tokens: int | None = Field(default=None, ge=1, strict=True)
    """The minimum of the request's estimated input tokens."""
    server_tool: Annotated[str | None, AnyCase, Field(pattern=r"^[a-z][a-z0-9_]*$")] = None
    """A provider-hosted tool that the request offers, such as `web_search`, in any version."""

    @field_validator("client")
    @classmethod
    def _validate_client(cls, name: str | None) -> str | None:
        names = [client.name for client in CLIENTS]
        if name is not None and name not in names:
            raise ValueError(f"unknown client {name!r}; {suggest_name(name, names)}")
        return name

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError(f"needs at least one of {', '.join(type(self).model_fields)}")
        return self

    @cached_property
    def selects_role(self) -> bool:
        """Whether the conditions select a kind of auxiliary request, rather than a conversation."""
        return self.purpose not in (None, "main") or self.server_tool is not None


class Rule(Options):
    when: RuleConditions
    """The conditions, all of which must hold."""
    route: str
    """The route that receives the request."""
