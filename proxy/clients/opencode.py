"""OpenCode."""

from proxy.clients.adapter import GEARBOX_SESSION_HEADER, ClientAdapter, Identity, RequestOutline
from proxy.messages.purpose import Purpose


class OpenCodeAdapter(ClientAdapter):
    name = "opencode"
    user_agents = ("opencode/",)
    identifying_headers = session_headers = ("x-opencode-session-id",)
    always_sends_tools = True
    flattens_compactions = True
    was_recognized_by_history = True
    purposes_by_prompt = {
        "You are a title generator": Purpose.TITLE,
        "You are a context summarization agent": Purpose.COMPACTION,
    }
    volatile_texts = (r"Full output saved to: \S+", r"task_id: ses_\w+", r'<task id="ses_\w+"')
    injected_texts = {
        "notice": (
            r"Called the Read tool with the following input: \{",
            r"<path>[^\n]{1,4096}</path>\n<type>",
        )
    }

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        headers = request.headers
        own_id = headers.get("x-opencode-session-id") or headers.get("x-session-id")
        if parent_id := headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id"):
            return Identity(own_id, headers.get(GEARBOX_SESSION_HEADER) or parent_id, is_subagent=True)
        return Identity(session_id or own_id)
