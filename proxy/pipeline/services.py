"""The gateway's facilities that a stage may use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from proxy.messages.parts import ImageSource
from proxy.pipeline.route import Route
from proxy.sessions.session import Session
from proxy.storage.images import ImageStore


class SubrequestError(Exception):
    """`call_route` got no text. The message names the cause and quotes nothing from the provider."""


@dataclass(slots=True)
class CallOrigin:
    """The client request on whose behalf a stage calls a route. It has no body, so a task may keep it."""

    routes: Mapping[str, Route]
    base_route: Route
    """The route that the client's base URL names. `api_key` is sent only to this route's origin."""
    api_key: str | None = field(repr=False)
    model_name: str
    """The client's model, which is used if the called route sets none."""
    session: Session
    """The session whose totals include the call."""
    route_names: tuple[str, ...] = ()
    """The routes whose budgets include the call."""


class Services(Protocol):
    data_dir: Path
    images: ImageStore

    def shared[T](self, factory: Callable[[], T]) -> T:
        """Returns the single result of `factory`. It survives config reloads.

        If it has an async `close` method, the gateway calls that at shutdown.
        """

    async def call_route(
        self, route_name: str, content: Sequence[str | ImageSource], *, origin: CallOrigin
    ) -> str:
        """Sends `content` as one user message, without running stages, and returns the reply's text.

        Raises `SubrequestError`.
        """
