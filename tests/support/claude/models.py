"""What each Claude model accepts, according to Anthropic's documentation and independent of the catalogue."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ClaudeModelRules:
    max_tokens: int = 128_000
    thinking_types: tuple = ("adaptive", "disabled")
    efforts: tuple = ("low", "medium", "high", "xhigh", "max")
    min_cached_tokens: int = 1024
    accepts_system_messages: bool = True
    binds_thinking: bool = False
    accepts_sampling: bool = False
    accepts_prefill: bool = False
    accepts_forced_tool: bool = True


_BUDGET = ClaudeModelRules(
    64_000,
    ("enabled", "disabled"),
    (),
    accepts_system_messages=False,
    accepts_sampling=True,
    accepts_prefill=True,
)
_BOUND = ClaudeModelRules(
    thinking_types=("adaptive",), min_cached_tokens=512, binds_thinking=True, accepts_forced_tool=False
)

MODELS = {
    "claude-opus-4-1": replace(_BUDGET, max_tokens=32_000),
    "claude-sonnet-4-20250514": _BUDGET,
    "claude-sonnet-4-5": _BUDGET,
    "claude-haiku-4-5": replace(_BUDGET, min_cached_tokens=4096),
    "claude-sonnet-4-6": ClaudeModelRules(
        thinking_types=("adaptive", "enabled", "disabled"),
        efforts=("low", "medium", "high", "max"),
        accepts_system_messages=False,
        accepts_sampling=True,
    ),
    "claude-opus-4-8": ClaudeModelRules(),
    "claude-sonnet-5": ClaudeModelRules(accepts_system_messages=False),
    "claude-opus-5": ClaudeModelRules(min_cached_tokens=512),
    "claude-sonnet-5-5": _BOUND,
    "claude-opus-5-5": _BOUND,
    "claude-opus-5-6": _BOUND,
    "claude-mythos-5-2": _BOUND,
    # Stands for a model that is released after the catalogue was written.
    "claude-future-9": _BOUND,
}
