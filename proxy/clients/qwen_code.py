"""Qwen Code."""

from proxy.clients.adapter import ClientAdapter, Identity, RequestOutline
from proxy.clients.qwen_code_tools import QwenCodeTools
from proxy.messages.purpose import Purpose

_MAIN_PROMPT = b"You are Qwen Code"
_SUBAGENT_RULE = b" - You operate in non-interactive mode: do not ask the user questions"


class QwenCodeAdapter(ClientAdapter):
    name = "qwen"
    user_agents = ("qwencode/",)
    tools = QwenCodeTools()
    always_sends_tools = True
    flattens_compactions = True
    was_recognized_by_history = True
    purposes_by_prompt = {
        "You are a security classifier": Purpose.CLASSIFIER,
        "incremental-memory-extractor": Purpose.AUXILIARY,
        "You are performing a managed memory dream": Purpose.AUXILIARY,
        "You are now acting as the managed memory": Purpose.AUXILIARY,
        "You are the component that summarizes": Purpose.COMPACTION,
    }
    volatile_texts = (r"\nProcess Group PGID: [^\n]*", r"full output has been saved to: \S+")
    injected_texts = {
        "compaction": ("You are the component that summarizes a conversation",),
        "side": (r"\[SUGGESTION MODE: Suggest what the user",),
        "checkpoint": (r"<(?:state_snapshot|summary)>(?s:.*)Resume the prior task using the summary above",),
        "delegation": (r"<fork-boilerplate>",),
        "notice": (r"<(?:system-reminder|task-notification)\b",),
    }

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        """A subagent sends its parent's session ID and none of its own, so its task identifies it."""
        if request.is_delegated or (
            _MAIN_PROMPT not in request.read_system_start() and _SUBAGENT_RULE in request.read_system()
        ):
            return Identity.from_agent_id(session_id, request.hash_task())
        return Identity(session_id)

    def classify_request(self, request: RequestOutline) -> Purpose | None:
        if purpose := super().classify_request(request):
            return purpose
        # Every structured side query, such as a title, has this tool.
        is_query = self.matches_request(request.headers) and request.has_tool("respond_in_schema")
        return Purpose.AUXILIARY if is_query else None
