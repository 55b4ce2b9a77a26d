"""Parses and encodes the `usage` object of Responses."""

from proxy.protocols.openai_usage import OpenAIUsageAccumulator


class ResponsesUsageAccumulator(OpenAIUsageAccumulator):
    input_key = "input_tokens"
    output_key = "output_tokens"
