"""Conversations with the headers, fields and message layout that Claude Code and Codex send."""

import json
from uuid import uuid4

from benchmarks.speed.workload import WorkloadConversation
from tests.support.client import API_KEY

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}


class ClaudeCodeConversation(WorkloadConversation):
    """The history precedes the system prompt and the tools, and its cache marker moves on each step."""

    def __init__(self, protocol="messages"):
        super().__init__(protocol)
        session_id = str(uuid4())
        sdk_headers = "arch", "lang", "os", "package-version", "retry-count", "runtime", "timeout"
        self.query = "?beta=true"
        self.headers = {
            "user-agent": "claude-cli/2.1.361 (external, cli)",
            "x-claude-code-session-id": session_id,
            **{f"x-stainless-{name}": "0" for name in sdk_headers},
            "anthropic-beta": "claude-code-20250219,interleaved-thinking-2025-05-14,effort-2025-11-24",
            "anthropic-version": "2023-06-01",
            "x-api-key": API_KEY,
            "x-app": "cli",
        }
        self.system = [
            self.block("x-anthropic-billing-header: cc_version=2.1.361.a1b; cc_entrypoint=cli;"),
            self.block(self.sample_text(60)) | CACHE_MARKER,
            self.block(self.sample_text(7000)) | CACHE_MARKER,
        ]
        self.fields |= {
            "metadata": {"user_id": json.dumps({"device_id": "0" * 64, "session_id": session_id})},
            "max_tokens": 128_000,
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        }
        reminder = f"<system-reminder>\n{self.sample_text(560)}\n</system-reminder>"
        self.history[0]["content"].insert(0, self.block(reminder))
        self.history.append({"role": "system", "content": [self.block(self.sample_text(9400))]})

    def body(self):
        *earlier_messages, last_message = self.history
        *earlier_blocks, last_block = last_message["content"]
        marked_message = last_message | {"content": [*earlier_blocks, last_block | CACHE_MARKER]}
        leading_fields = dict.fromkeys(("model", "messages", "system", "tools"))
        return leading_fields | super().body() | {"messages": [*earlier_messages, marked_message]}


class CodexConversation(WorkloadConversation):
    """The prompt is a developer message, and a header and a field both contain the turn's metadata."""

    def __init__(self, protocol="responses"):
        super().__init__(protocol)
        thread_id = str(uuid4())
        id_names = "installation_id", "session_id", "thread_id", "turn_id", "window_id", "root_turn_id"
        ids = dict.fromkeys(id_names, thread_id)
        metadata = {
            "x-codex-turn-metadata": json.dumps(ids | {"request_kind": "turn", "thread_source": "user"})
        }
        self.headers = {
            **metadata,
            **dict.fromkeys(("session-id", "thread-id", "x-client-request-id"), thread_id),
            "authorization": f"Bearer {API_KEY}",
            "originator": "codex_exec",
            "user-agent": "codex_exec/0.182.0",
        }
        self.system = None
        self.fields |= {
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"summary": "auto"},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": thread_id,
            "client_metadata": ids | metadata,
        }
        texts = [
            ("developer", self.sample_text(17_000)),
            ("developer", self.sample_text(4400)),
            ("user", f"<environment_context>\n{self.sample_text(360)}\n</environment_context>"),
            ("user", self.history[0]["content"]),
        ]
        self.history = [
            {"type": "message", "id": f"msg_{uuid4()}", "role": role, "content": [self.block(text)]}
            for role, text in texts
        ]

    def body(self):
        body = dict.fromkeys(("model", "stream", "input", "tools")) | super().body()
        namespace = {"type": "namespace", "name": "agents", "description": "", "tools": body["tools"][-8:]}
        return body | {"tools": [*body["tools"][:-8], namespace, {"type": "web_search"}]}
