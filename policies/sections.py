"""The sections stage: adds user-configured text to the system prompt."""

from collections import Counter
from typing import Self

from pydantic import ConfigDict, Field, RootModel, model_validator

from proxy.config.options import Prompt
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage
from proxy.utils.reasons import make_reason


class Section(Prompt):
    name: str = Field(min_length=1)
    """The section's name, which must be unique within the route."""
    order: int = 100
    """The sort key, ascending. The gear's text has 500, the intent's 600, a learned instruction 700."""

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if self.text is None and self.file is None:
            raise ValueError("a section requires `text` or `file`")
        return self


class Sections(RootModel[list[Section]], Stage):  # type: ignore[misc, unused-ignore]
    """Adds text to the system prompt. A change applies only to new conversations."""

    model_config = ConfigDict(extra=None)
    key = "sections"
    root: list[Section] = Field(default_factory=list)

    @model_validator(mode="after")
    def _require_unique_names(self) -> Self:
        for name, count in Counter(section.name for section in self.root).items():
            if count > 1:
                raise ValueError(f"{count} sections are named {name!r}")
        return self

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        section_counts, pin_key = exchange.session.get_builtin_shelf("sections", int), exchange.pin_key
        if exchange.first_sight and exchange.view.purpose == "main":
            sections = [section for section in self.root if section.content]
            for section in sections:
                exchange.instruct(f"section:{section.name}", section.content or "", order=section.order)
            section_counts[pin_key] = len(sections)
        if section_counts.get(pin_key) and not exchange.view.is_auxiliary:
            exchange.applied[self.key] = str(section_counts[pin_key])
        return await forward()

    def health(self, route: Route, services: Services) -> Capability:
        names = ", ".join(section.name for section in self.root)
        if names:
            return Capability("applied", make_reason("sections.configured", "{names}", names=names))
        return Capability("off", make_reason("sections.none", "none are configured"))
