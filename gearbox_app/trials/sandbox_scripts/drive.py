"""Runs the job from stdin in DSH, and writes DSH's events to stdout as JSON Lines."""

import json
import shlex
import socket
import sys
import uuid
from pathlib import Path
from typing import Any

# The web tools have no network and would only waste steps. Workflows run the model's code outside the bash
# sandbox. The remaining plugins send telemetry to DeepSeek.
DISABLED_PLUGINS = (
    *("tool-web", "web-search-deepseek", "web-deepseek-api", "web-fetch-http"),
    *("tool-workflow", "workflow-ptc", "ptc-runtime"),
    *("session-log-deepseek", "plugin-package-inventory-deepseek", "session-telemetry-otel"),
)


def main() -> None:
    job = json.load(sys.stdin)
    sys.path += job["sdk"]
    from deepseek_harness import DeepSeekHarness

    with DeepSeekHarness(
        model=job["model"],
        reasoning_effort=job["effort"],
        max_tokens=job["max_tokens"],
        dsh_home=str(Path.home() / "dsh"),
        patches=(write_patch(job["inner_command"]),),
        base_url=f"http://127.0.0.1:{send_listener(job['channel'])}",
        api_key="trial",
        env={"DSH_TELEMETRY_DISABLED": "1"},
        initialize_timeout_seconds=120,
    ) as harness:
        emit_event(type="ready")
        emit_event(type="done", data={"reason": run_turn(harness.client, job["prompt"])})


def send_listener(channel_fd: int) -> int:
    """Listens on the sandbox's loopback, sends the socket to the relay, and returns the port."""
    with socket.socket(fileno=channel_fd) as channel, socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(channel, [b"."], [listener.fileno()])
        return int(listener.getsockname()[1])


def write_patch(inner_sandbox_command: list[str]) -> str:
    # DSH appends its own bubblewrap options, which leave the network open, and then `--` and the command.
    runner = f'while [ "$1" != -- ]; do shift; done; exec {shlex.join(inner_sandbox_command)} "$@"'
    sandbox_config = {
        "runnerCommand": ["/bin/sh", "-c", runner, "runner"],
        "runnerFailureSignatures": ["bwrap: "],
    }
    patch_path = Path.home() / "patch.json"
    entries = [
        {"id": "sandbox", "config": sandbox_config},
        *({"id": plugin_id, "disabled": True} for plugin_id in DISABLED_PLUGINS),
    ]
    patch_path.write_text(json.dumps(entries), encoding="utf-8")
    return str(patch_path)


def run_turn(client: Any, prompt: str) -> str:
    """Sends `prompt` and returns the end reason of the last turn.

    The SDK's `run` is unsuitable: it returns when the agent first becomes idle, and the agent is also idle
    while it waits for a subagent.
    """
    session_id, end_reason = f"session-{uuid.uuid4().hex}", None
    pending_ids = {session_id}
    with client.subscribe_session_notifications(session_id) as subscription:
        client.session_prompt(
            session_id, [{"type": "text", "text": prompt}], notification_subscription=subscription
        )
        while pending_ids or end_reason is None:
            notification = subscription.next()
            match notification.method, notification.payload:
                case "session.status", {"sessionId": source_id, "status": status}:
                    (pending_ids.discard if status == "idle" else pending_ids.add)(source_id)
                case "subagent.started", {"childSessionId": child_id}:
                    pending_ids.add(f"report of {child_id}")
                case "subagent.finished", {"childSessionId": child_id}:
                    pending_ids.discard(f"report of {child_id}")
                case _, {"sessionId": source_id, "event": {"type": "turn/end", "data": data}} if (
                    source_id == session_id
                ):
                    end_reason = data["reason"]["kind"]
                case _, {"event": {"type": "assistant/message" | "tool/result" as kind, "data": data}}:
                    emit_event(type=kind, data={"message": {"content": data["message"]["content"]}})
    return str(end_reason)


def emit_event(**event: object) -> None:
    # A truncated tool result can end in a lone surrogate, which the runner's JSON decoder rejects.
    sys.stdout.buffer.write(json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
