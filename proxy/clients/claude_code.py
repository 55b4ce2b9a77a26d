"""Claude Code."""

import re

from proxy.clients.adapter import ClientAdapter, FieldGetter, Identity, RequestOutline
from proxy.clients.claude_code_tools import ClaudeCodeTools
from proxy.messages.purpose import Purpose

_SESSION_ID = re.compile(r'(?:_session_|"session_id"\s*:\s*")([\w-]+)')
_SUBAGENT_BILLING_HEADER = re.compile(rb'x-anthropic-billing-header:[^"\\]*cc_is_subagent=true')
_PURPOSES_BY_PROMPT = {
    "You are naming a coding session": Purpose.TITLE,
    "You are a security monitor for autonomous AI coding agents": Purpose.CLASSIFIER,
}


class ClaudeCodeAdapter(ClientAdapter):
    name = "claude"
    user_agents = ("claude-cli/", "claude-code/")
    identifying_headers = session_headers = ("x-claude-code-session-id",)
    tools = ClaudeCodeTools()
    always_sends_tools = True
    merges_prompts = True
    wraps_attachments = True
    command_wrapper_prefixes = ("<command-message>", "<command-name>")
    volatile_texts = (
        r"\s{0,2}<system-reminder>[^<]*</system-reminder>",
        r"Full output saved to: \S+",
        r"agentId: \w+[^\n]*",
        r"<usage>[^<]*</usage>",
    )
    queued_prompt_markers = (b"The user sent a new message while", b"The user sent the following message")
    injected_texts = {
        "compaction": (r"CRITICAL: Respond with TEXT ONLY\.",),
        "side": (
            "<system-reminder>This is a side question from the user",
            r"\[SUGGESTION MODE: Suggest what the user",
            r"The user stepped away and is coming back\. Recap",
            r"You are now acting as the (?:managed )?memory \w{1,20} subagent",
        ),
        "checkpoint": ("This session is being continued from a previous conversation",),
        "notice": (
            r"<system-reminder\b",
            r"<(?:command-name|command-message|local-command-\w{1,9}|task-notification)>",
            r"\[(?:Image: source:|Request interrupted by user)",
            r"Tool loaded\.\s*$",
        ),
    }

    def get_session_id(self, get_field: FieldGetter) -> str | None:
        match get_field("metadata"):
            case {"user_id": str(user_id)} if match := _SESSION_ID.search(user_id):
                return match[1]
        return None

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        """Every subagent sends the session ID of the main conversation."""
        headers = request.headers
        if agent_id := headers.get("x-claude-code-agent-id"):
            return Identity.from_agent_id(session_id, agent_id, headers.get("x-claude-code-parent-agent-id"))
        if headers.get("x-claude-code-request-class") == "subagent" or _SUBAGENT_BILLING_HEADER.search(
            request.read_system_start()
        ):
            return Identity.from_agent_id(session_id, request.hash_task())
        return Identity(session_id)

    def classify_request(self, request: RequestOutline) -> Purpose | None:
        request_class = request.headers.get("x-claude-code-request-class")
        if request_class == "compaction":
            return Purpose.COMPACTION
        if request_class in ("main", "subagent"):
            return None
        if request.is_short:
            # The billing header and the product name precede the prompt.
            prompt_start = request.system_prompt[:500]
            for prompt, purpose in _PURPOSES_BY_PROMPT.items():
                if prompt in prompt_start:
                    return purpose
        if not self.matches_request(request.headers):
            return None
        if request.is_short and request.has_title_schema:
            return Purpose.TITLE
        if request_class == "auxiliary":
            return Purpose.SIDE if request.has_assistant_turn else Purpose.AUXILIARY
        return Purpose.AUXILIARY if request.message_count == 1 and _is_web_search(request) else None


def _is_web_search(request: RequestOutline) -> bool:
    """The `WebSearch` tool makes a request of its own, with only the provider's search tool."""
    match request.get_field("tools"):
        case [{"type": str(tool_type)}]:
            return tool_type.startswith("web_search_")
    return False
