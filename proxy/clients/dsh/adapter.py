"""The headers, auxiliary requests and injected texts of DeepSeek Harness (DSH)."""

from collections.abc import Mapping

from msgspec import Raw

from proxy.clients.adapter import ClientAdapter, Headers, Identity, PrivateData, RequestOutline, SessionLog
from proxy.clients.dsh.session_log import decode_session_log
from proxy.clients.dsh.tools import DshTools
from proxy.messages.purpose import Purpose

DSH_HOST = "api.deepseek.com"

_COMPACTION_HEADER = "x-deepseek-harness-compact"
_PARENT_HEADER = "x-gearbox-parent-session"
"""Added by the Gearbox plugin, because a custom provider sends no session log."""
_TITLE_PROMPT = "Create a concise title for an AI coding-assistant session"


class DshAdapter(ClientAdapter):
    name = "dsh"
    user_agents = ("deepseek-harness/",)
    identifying_headers = session_headers = ("x-deepseek-harness-session-id",)
    tools = DshTools()
    uses_session_id_as_cache_key = True
    forks_subagents = True
    merges_prompts = True
    resends_system_prompt = True
    loads_tools_by_message = True
    reports_repeated_calls = True
    volatile_texts = (r" result stored at: \S+", r"; full output: \S+")
    summary_tags = ("<compacted-summary>", "</compacted-summary>")
    private_data = PrivateData(DSH_HOST, "dsh_", ("x-deepseek-harness-user-id",), "dsh-fields")
    # A plugin can inject other texts, which only the session log identifies.
    injected_texts = {
        "compaction": ("You are now acting as a compaction engine",),
        "checkpoint": ("This is an automatically generated checkpoint",),
        "delegation": (
            "Your parent agent id is",
            r"Current runtime context[.:](?s:.*)You are a delegated subagent",
        ),
        "quoting": ("Background subagent ", "Its closing message:", r"Agent \S{1,99} sent a message:"),
        "notice": (
            r"Current runtime context[.:]",
            r"<(?:system-reminder|skill_content|goal_round|compacted-summary)\b",
            r"\[(?:image omitted|model changed:|SCHEDULE REMINDER)",
            "Time sampled while preparing turn",
            r'The working directory (?:changed |".{0,4096}" is unavailable\. )',
            "The user switched this session",
            "The approval policy changed from",
            r"background job \w{1,40}-(?:[0-9a-f]+\b|\S{1,99} \()",
            "You are repeating the exact same tool call",
            "Repeated tool call detected:",
            r'Image (?:sha256:|".{0,300}" \(sha256:)',
            r"Attached image\(s\) from tool result:",
            r"Reference attachments for the goal objective\.",
            "## Referenced sessions",
            r"Cordis (?:run|update|\w{1,20} guard rejected runtime code in|Client UI|Host handler) "
            r"\S{1,200}/",
        ),
    }

    def format_missing_upload(self, file_id: str) -> str:
        return f"file not found: {file_id}"

    def classify_request(self, request: RequestOutline) -> Purpose | None:
        if _COMPACTION_HEADER in request.headers:
            return Purpose.COMPACTION
        return Purpose.TITLE if request.is_short and request.system_prompt.startswith(_TITLE_PROMPT) else None

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        return Identity(session_id, request.headers.get(_PARENT_HEADER))

    def parse_session_log(self, private_fields: Mapping[str, Raw]) -> SessionLog | None:
        raw_log = private_fields.get("dsh_session_log")
        return None if raw_log is None else decode_session_log(raw_log)

    def is_image_upload(self, headers: Headers, form_data: bytes) -> bool:
        # An upload has no session header, and an intermediate proxy may replace the user agent.
        return self.matches_request(headers) or b'filename="dsh-' in form_data[:2048]
