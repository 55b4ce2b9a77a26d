"""The pi coding agent."""

from proxy.clients.adapter import ClientAdapter, Identity, RequestOutline
from proxy.clients.pi_tools import PiTools
from proxy.messages.purpose import Purpose


class PiAdapter(ClientAdapter):
    name = "pi"
    user_agents = ("pi/",)
    tools = PiTools()
    flattens_compactions = True
    was_recognized_by_history = True
    purposes_by_prompt = {"You are a context summarization assistant": Purpose.COMPACTION}
    volatile_texts = (r"Full output: \S+\]",)
    injected_texts = {"checkpoint": ("The conversation history before this point was compacted",)}

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        return Identity(session_id or request.headers.get("x-session-affinity"))
