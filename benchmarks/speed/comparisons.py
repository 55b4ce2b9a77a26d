"""Compares a step with Switchyard, with an earlier release, and with the routing features enabled."""

from benchmarks.speed.client_shapes import ClaudeCodeConversation, CodexConversation
from benchmarks.speed.latency import (
    SIZES,
    create_clients,
    generate_conversations,
    measure_overhead,
    measure_overheads,
)
from benchmarks.speed.report import ResultRow
from benchmarks.speed.workload import WorkloadConversation

WORKLOADS = {
    "messages": (WorkloadConversation, "messages", "burst"),
    "chat": (WorkloadConversation, "chat", "burst"),
    "responses": (WorkloadConversation, "responses", "burst"),
    "Messages to Chat": (WorkloadConversation, "messages", "chat"),
    "Claude Code": (ClaudeCodeConversation, "messages", "burst"),
    "Codex": (CodexConversation, "responses", "burst"),
}
"""By label: the conversation's class, the client's protocol and the route."""
SWITCHYARD_TARGETS = {"60 KB": 0.33, "500 KB": 0.125, "4 MB": 0.035}

KEY_VARIABLES = {f"BENCHMARK_KEY_{index}": f"sk-benchmark-only-{index}" for index in range(4)}
UNMET_CONDITIONS = [
    {"purpose": "title"},
    {"subagent": True},
    {"client": "opencode"},
    {"server_tool": "code_execution"},
    {"min_input_tokens": 10**8},
]
ROUTING_FEATURES = {
    "rules": [{"when": conditions, "route": "slow"} for conditions in UNMET_CONDITIONS * 4],
    "budget": {"session_usd": 10**6, "daily_usd": 10**6},
    "upstream": {"api_key_env": list(KEY_VARIABLES)},
}


def measure_peers(harness, rounds):
    """Yields the rows for Switchyard, then the same measurements relative to the release."""
    release_rows = []
    for workload, (conversation_class, protocol, route) in WORKLOADS.items():
        clients = create_clients(harness, ("direct", "gearbox", "release"), route)
        if switchyard := harness.switchyards.get("chat" if route == "chat" else protocol):
            clients["switchyard"] = switchyard.create_client()
        for size_label, size in SIZES.items():
            conversations = generate_conversations(
                protocol, size, rounds, conversation_class=conversation_class
            )
            durations = measure_overhead(clients, conversations, WorkloadConversation.append_step)
            label = f"{workload[0].upper()}{workload[1:]}, {size_label}"
            if release_ms := durations.pop("release", None):
                values = {"gearbox": durations["gearbox"], "release": release_ms}
                release_rows.append(ResultRow(label, values, "ms", "release", 1))
            yield ResultRow(label, durations, "ms", "switchyard", SWITCHYARD_TARGETS[size_label])
    yield from release_rows


def measure_routing_features(harness, rounds):
    """Both servers are new, so that they differ only in their configuration."""
    clients = create_clients(harness, ("direct",)) | {
        "gearbox": harness.start_gearbox(env=KEY_VARIABLES, burst_options=ROUTING_FEATURES).create_client(),
        "without": harness.start_gearbox(burst_options={"loops": {"mode": "off"}}).create_client(),
    }
    for size_label in ("60 KB", "500 KB"):
        # A difference of 5% needs more samples than the other measurements.
        conversations = generate_conversations("messages", SIZES[size_label], rounds * 5)
        overheads = measure_overheads(clients, conversations, WorkloadConversation.append_step)
        for metric, suffix in (("first_byte_ms", ""), ("total_ms", ", total")):
            label = f"20 rules, a key pool, a budget and the loop guard, {size_label}{suffix}"
            yield ResultRow(label, overheads[metric], "ms", "without", 1.05)
