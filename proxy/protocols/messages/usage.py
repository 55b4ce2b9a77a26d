"""Parses and encodes the `usage` object of Messages."""

from proxy.messages.parts import Usage
from proxy.protocols.usage import UsageAccumulator, get_path, read_count, read_label, read_reported_cost
from proxy.utils.exact_json import Json

_SEPARATELY_BILLED_ITERATIONS = ("compaction", "advisor_message")


class MessagesUsageAccumulator(UsageAccumulator):
    def _parse_fields(self, fields: Json) -> Usage:
        written_1h = read_count(fields, "cache_creation", "ephemeral_1h_input_tokens") or 0
        written_5m = read_count(fields, "cache_creation", "ephemeral_5m_input_tokens") or 0
        written = written_1h + written_5m or None
        if (written_total := read_count(fields, "cache_creation_input_tokens")) is not None:
            written = max(written_total, written or 0)
        iterations = fields.get("iterations")
        return Usage(
            fresh=read_count(fields, "input_tokens"),
            cached=read_count(fields, "cache_read_input_tokens"),
            written=written,
            output=read_count(fields, "output_tokens"),
            written_1h=written_1h,
            reasoning=read_count(fields, "output_tokens_details", "thinking_tokens") or 0,
            web_searches=read_count(fields, "server_tool_use", "web_search_requests") or 0,
            service_tier="fast" if fields.get("speed") == "fast" else read_label(fields.get("service_tier")),
            region=read_label(fields.get("inference_geo")),
            reported_cost=read_reported_cost(fields),
            model=read_label(fields.get("model")),
            sub_calls=tuple(
                self._parse_fields(iteration | {"iterations": None})
                for iteration in (iterations if isinstance(iterations, list) else ())
                if get_path(iteration, "type") in _SEPARATELY_BILLED_ITERATIONS
            ),
        )

    @classmethod
    def encode_usage(cls, usage: Usage) -> Json:
        return {
            "input_tokens": usage.fresh or 0,
            "cache_creation_input_tokens": usage.written or 0,
            "cache_read_input_tokens": usage.cached or 0,
            "output_tokens": usage.output or 0,
        }
