"""The interface of `gearbox run`. To add a client, subclass `Launcher` and list it in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from proxy.messages.quirks import ProtocolName
from proxy.providers.upstream import Upstream


@dataclass(frozen=True)
class ClientProvider:
    """The provider that a client calls without Gearbox. The client's credentials are meant for `url`."""

    name: str
    """The provider's name in the client's settings."""
    url: str
    """The base URL, to which `/messages`, `/chat/completions` or `/responses` is appended."""
    protocol: ProtocolName
    model: str | None = None
    """The selected model, if the client's settings must name it."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The client's own settings that select the provider's credentials."""
    default_model: str | None = None
    """The model that the client selects by itself. It determines only the limits."""
    key_prefix: str | None = None
    """The start of every key that is meant for `url`, or an empty string if no key is known to be.

    It is set if the client would pair another key with another URL, as when both come from the shell.
    """


@dataclass(frozen=True)
class Endpoint:
    """What a client must know to send its requests to one route."""

    server_url: str
    """Gearbox's base URL, with its token if it requires one."""
    route: str
    data_directory: Path
    provider: ClientProvider | None
    """Set if the client keeps its credentials. Otherwise it must send `PLACEHOLDER_KEY`."""
    model: str | None = None
    """None leaves the choice to the client."""
    context_window: int | None = None
    max_output: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers that the client must add to its requests."""
    upstream: Upstream | None = None
    """The destination of the requests, if it is known."""

    @property
    def base_url(self) -> str:
        """The route's base URL, without `/v1`."""
        return self.server_url if self.route == "default" else f"{self.server_url}/r/{self.route}"


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    """All arguments after the program's name."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """The variables to add to the environment."""
    files: Mapping[Path, str] = field(default_factory=dict)
    """The text of each file to write before the client starts."""


class Launcher(ABC):
    name: ClassVar[str]
    """The client's name on the command line, which is also its program's name."""
    title: ClassVar[str]
    """The client's name in messages."""
    install_command: ClassVar[str]
    model_options: ClassVar[tuple[str, ...]] = ()
    """The client's options that select a model. `run` treats them as its own `--model`."""

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self.arguments = list(arguments)
        """The user's arguments for the client."""

    @abstractmethod
    def find_provider(self, model: str | None) -> ClientProvider:
        """Returns the provider of `model`, or of the client's default model.

        Raises `UnknownProviderError` instead of guessing, because the URL receives the client's key.
        """

    def list_key_origins(self) -> list[str]:
        """Lists the origins to which `connect` restricted the client's credentials, if it did."""
        return []

    @abstractmethod
    def build_launch(self, endpoint: Endpoint, directory: Path) -> Launch:
        """Points the client at `endpoint`. `directory` is private, and is deleted after the client exits."""


class UnknownProviderError(Exception):
    """The client has no provider that Gearbox can forward to. The message gives the cause."""


def split_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """Returns the values of the options in `names`, and the other arguments."""
    values: list[str] = []
    others: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, separator, value = argument.partition("=")
        if argument == "--":
            others += argument, *remaining
        elif name in names and separator:
            values.append(value)
        elif name in names and (next_argument := next(remaining, None)) is not None:
            values.append(next_argument)
        else:
            others.append(argument)
    return values, others
