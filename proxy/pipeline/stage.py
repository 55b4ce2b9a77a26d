"""The base class of stages, and the discovery of installed stages."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, cast

import structlog

from proxy.config.options import Setting as Setting
from proxy.config.options import StageOptions
from proxy.messages.parts import ImageSource
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.sessions.session import Session
from proxy.utils.reasons import Reason, make_reason

log = structlog.get_logger()

Forward = Callable[[], Awaitable[Reply]]

AUXILIARY_REQUEST_REASON = make_reason(
    "stage.auxiliary_request", "an auxiliary request, such as a title, gets no edits"
)


class Capability(NamedTuple):
    state: Literal["applied", "off", "unavailable"]
    reason: Reason | str


def make_mode_reason(mode: str) -> Reason:
    return make_reason("stage.mode", "the mode is {mode}", mode=mode)


class Stage(StageOptions):
    """One step of the chain. Its fields are its options, found under `key` in a route's config."""

    per_target: ClassVar[bool] = False
    """Whether the options describe the model, not the conversation. If so, a fallback uses its own."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        """Declares edits on `exchange` and returns `await forward()`, or returns a local reply.

        A second call to `forward` is a retry.
        """
        raise NotImplementedError

    def handle_upload(
        self, image: ImageSource, credential_hash: int, route: Route, services: Services
    ) -> None:
        """Called before a client's image upload is relayed, so that work on `image` can start early."""

    def health(self, route: Route, services: Services) -> Capability:
        return Capability("applied", make_reason("stage.installed", "installed"))

    def get_session_fields(self, session: Session) -> Mapping[str, str | None]:
        """Read-only fields that this stage adds to the API's description of `session`."""
        return {}


def get_stages(route: Route) -> tuple[Stage, ...]:
    """The route's stages, in chain order. The config package knows them only as `StageOptions`."""
    return cast(tuple[Stage, ...], route.options.stages)


def collect_session_fields(route: Route, session: Session) -> dict[str, str | None]:
    """Merges `get_session_fields` of the route's stages. A stage that raises is logged and omitted."""
    fields: dict[str, str | None] = {}
    for stage in get_stages(route):
        try:
            fields |= stage.get_session_fields(session)
        except Exception as error:
            log.error("get_session_fields failed", stage=stage.key, error=type(error).__name__)
    return fields


def announce_upload(image: ImageSource, credential_hash: int, route: Route, services: Services) -> None:
    """Calls `handle_upload` of the route's stages. A stage that raises is logged and skipped."""
    for stage in get_stages(route):
        try:
            stage.handle_upload(image, credential_hash, route, services)
        except Exception as error:
            log.error("handle_upload failed", stage=stage.key, error=type(error).__name__)


def load_prompts(directory: Path) -> dict[str, str]:
    """Returns the text of each Markdown file in `directory`, by file stem."""
    return {file.stem: file.read_text(encoding="utf-8").strip() for file in directory.glob("*.md")}


@cache
def load_installed_stages() -> tuple[type[Stage], ...]:
    """Each `gearbox.stages` entry point is a list of stages. The built-in list runs first."""
    points = sorted(
        entry_points(group="gearbox.stages"), key=lambda point: (point.name != "builtin", point.name)
    )
    return tuple(stage for point in points for stage in point.load())
