"""What each OpenAI model accepts, according to OpenAI's documentation and independent of the catalogue."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelRules:
    efforts: tuple = ()
    """Empty for a model that does not reason."""
    default_effort: str = "none"
    accepts_chat_tools_with_reasoning: bool = True
    accepts_tool_search: bool = False


_LEVELS = ("low", "medium", "high")
_LATEST = ModelRules((*_LEVELS, "xhigh", "max"), "medium", False, True)

MODELS = {
    "gpt-4.1": ModelRules(),
    "gpt-5.1": ModelRules(("none", *_LEVELS)),
    "gpt-5.5": ModelRules(("none", *_LEVELS, "xhigh"), "medium", False, True),
    "gpt-6.3-astra": _LATEST,
    # Stands for a model that is released after the catalogue was written.
    "gpt-9-future": _LATEST,
}
