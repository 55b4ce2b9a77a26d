"""The options under `learned`. Both the stage and an improvement run read them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from proxy.config.options import AnyCase, Options
from proxy.pipeline.route import Route


class LearnedOptions(Options):
    mode: Annotated[Literal["on", "off"], AnyCase] = "on"
    """Whether new conversations get the instruction that `gearbox improve` activated."""
    auto: bool = False
    """Whether runs start automatically, which spends money. It needs the route's own key."""
    budget: float = Field(default=5, gt=0, allow_inf_nan=False)
    """The spending cap of one run, in US dollars."""
    rounds: int = Field(default=2, ge=1, le=10)
    """The number of instructions that the model proposes in a run."""
    repeats: int = Field(default=3, ge=1, le=25)
    """The number of times that each arm runs each TEST task."""
    tasks: Path | None = None
    """A task directory that replaces the built-in tasks, relative to the main config file."""

    @field_validator("tasks")
    @classmethod
    def _resolve_tasks_directory(cls, directory: Path | None, info: ValidationInfo) -> Path | None:
        return info.context.directory / directory.expanduser() if directory and info.context else directory


def get_learned_options(route: Route) -> LearnedOptions:
    return next(options for _, options in route.options if isinstance(options, LearnedOptions))
