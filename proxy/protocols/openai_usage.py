"""Parses and encodes the `usage` object of Chat and Responses, which differ only in two key names."""

from typing import ClassVar

from proxy.messages.parts import Usage
from proxy.protocols.usage import UsageAccumulator, read_count, read_reported_cost
from proxy.utils.exact_json import Json


class OpenAIUsageAccumulator(UsageAccumulator):
    input_key: ClassVar[str]
    output_key: ClassVar[str]

    def _parse_fields(self, fields: Json) -> Usage:
        input_key, output_key = self.input_key, self.output_key
        prompt, output = read_count(fields, input_key), read_count(fields, output_key)
        cached = _read_largest_count(
            fields,
            (f"{input_key}_details", "cached_tokens"),
            ("prompt_cache_hit_tokens",),  # DeepSeek
            ("cached_tokens",),  # Kimi
            ("num_cached_tokens",),  # Mistral
            ("cache_read_input_tokens",),  # gateways in front of Claude
        )
        written = _read_largest_count(
            fields,
            (f"{input_key}_details", "cache_write_tokens"),
            (f"{input_key}_details", "cache_creation_input_tokens"),  # DashScope
            ("cache_creation_input_tokens",),
        )
        reasoning = read_count(fields, f"{output_key}_details", "reasoning_tokens") or 0
        fresh = None
        if prompt is not None:
            cache_total = (cached or 0) + (written or 0)
            surplus = max((read_count(fields, "total_tokens") or 0) - prompt - (output or 0), 0)
            if (cached or 0) > prompt or 0 < cache_total == surplus != reasoning:
                # Some gateways copy Anthropic's input count, which excludes the cache.
                prompt, surplus = prompt + cache_total, max(surplus - cache_total, 0)
            if surplus:
                # Gemini and xAI count thinking in `total_tokens` but not in the output count.
                reasoning = reasoning if output is None else max(reasoning, surplus)
                output = (output or 0) + surplus
            if written and cache_total > prompt:
                # OpenRouter reports tokens that one call both stored and read under both counts.
                written = min(max(written - (cached or 0), 0), prompt - (cached or 0))
            fresh = prompt - (cached or 0) - (written or 0)
        return Usage(
            fresh,
            cached,
            written,
            output,
            reasoning=reasoning,
            service_tier=self._service_tier,
            reported_cost=read_reported_cost(fields),
        )

    @classmethod
    def encode_usage(cls, usage: Usage) -> Json:
        output = usage.output or 0
        cache_counts = {"cached_tokens": usage.cached or 0, "cache_write_tokens": usage.written or 0}
        return {
            cls.input_key: usage.prompt_tokens,
            cls.output_key: output,
            "total_tokens": usage.prompt_tokens + output,
            f"{cls.input_key}_details": cache_counts,
            f"{cls.output_key}_details": {"reasoning_tokens": usage.reasoning},
        }


def _read_largest_count(fields: Json, *paths: tuple[str, ...]) -> int | None:
    counts = (read_count(fields, *path) for path in paths)
    return max((count for count in counts if count is not None), default=None)
