"""Parses and encodes the `usage` object of Chat Completions."""

from proxy.protocols.openai_usage import OpenAIUsageAccumulator
from proxy.protocols.usage import get_path
from proxy.utils.exact_json import Json


class ChatUsageAccumulator(OpenAIUsageAccumulator):
    input_key = "prompt_tokens"
    output_key = "completion_tokens"

    def add_body(self, body: Json) -> None:
        self.add_usage(get_path(body, "x_groq", "usage"))
        if isinstance(choices := body.get("choices"), list) and choices:
            self.add_usage(get_path(choices[0], "usage"))
        super().add_body(body)
