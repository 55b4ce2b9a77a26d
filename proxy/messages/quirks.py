"""The protocol names, and what an upstream requires of a request."""

from typing import Literal

import msgspec

ProtocolName = Literal["messages", "chat", "responses"]
SystemMessages = Literal["any", "after_user", "none"]
Sampling = Literal["never", "unless_thinking", "thinking_disabled"]
ForcedTool = Literal["always", "without_thinking", "never"]
OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Quirks(msgspec.Struct, frozen=True):
    """The requirements that one upstream places on a request."""

    developer_role: bool = True
    """False if the role `developer` must be sent as `system`."""
    reasoning_field: str = "reasoning_content"
    """The field of a Chat assistant message that carries its thinking."""
    reasoning_required: bool = False
    """The provider rejects a tool-call turn without reasoning."""
    signed_thinking: bool = False
    """Thinking blocks must carry the provider's own signature."""
    call_signatures: bool = False
    """Chat tool calls must echo `extra_content.google.thought_signature`."""
    late_system: bool = False
    """A system message is accepted after the conversation has begun."""
    system_messages: SystemMessages = "any"
    """Where an untranslated Messages history may have a system message. Set from the model's entry."""
    cache_markers: bool = False
    """A prompt is cached only up to a `cache_control` marker. Set from the model's entry."""
    max_tokens_field: str = "max_tokens"
    """The Chat field for the output limit."""
    stream_options: bool = True
    """False if the provider rejects `stream_options` in a Chat request."""
    accepted_hints: tuple[str, ...] = ()
    """The optional OpenAI fields, such as `prompt_cache_key`, that a translation may write."""
    function_tools_only: bool = False
    """The provider takes only function tools, so an untranslated request is flattened too."""
    tools_in_history: bool = True
    """False if the provider ignores the tools that a Responses input item defines."""
    web_search_tool: str = ""
    """The type of the provider's hosted search tool in Messages or Responses."""
    lone_surrogates: bool = True
    """False if the provider rejects an unpaired `\\ud800` escape."""
    strict_schemas: bool = False
    """The provider validates tool and output schemas, so a translation rewrites those that it rejects."""
    parses_arguments: bool = False
    """The arguments of each call in the history must be a JSON object."""
    short_call_ids: bool = False
    """A call ID must have nine letters or digits, as Mistral requires."""
    sampling: Sampling | None = None
    """As in `Model`, like the next two."""
    forced_tool: ForcedTool = "always"
    prefill: bool = True
    omitted_fields: tuple[str, ...] = ()
    """The paths of the optional fields that are removed. See `protocols.optional_fields`."""
    repairs_request: bool = False
    """The provider has rejected the history or a minimum, so even an untranslated request is repaired."""
    repairs_schemas: bool = False
    """The same for a schema."""
    max_tools: int | None = None
    """The limit on the length of `tools` that a Chat provider has stated in a rejection."""
    state_owner: str = ""
    """Identifies the upstream in the reasoning state that it produces."""
