"""Measures the latency that each proxy adds to a step, relative to interleaved direct requests."""

import json
import random
import time
from collections import defaultdict
from statistics import median

import orjson

from benchmarks.speed.report import ResultRow
from benchmarks.speed.workload import WorkloadConversation
from tests.support.images import make_screenshot
from tests.support.provider import PATHS

SIZES = {"60 KB": 60_000, "500 KB": 500_000, "4 MB": 4_000_000}
METRICS = "first_byte_ms", "total_ms"
STEPS_PER_CONVERSATION = 20
"""The number of timed steps before a new conversation starts at the same size."""


def measure_overhead(clients, conversations, advance_history, metric="first_byte_ms", **options):
    return measure_overheads(clients, conversations, advance_history, **options)[metric]


def measure_overheads(clients, conversations, advance_history, step_count=STEPS_PER_CONVERSATION):
    """Return, by metric, each proxy's median latency minus that of `direct`, in milliseconds.

    `conversations` yields pairs of a conversation and a function that prepares its history.
    """
    samples, rng = defaultdict(list), random.Random(0)
    for conversation, prepare_history in conversations:
        protocol, headers, query = conversation.protocol, conversation.headers, conversation.query
        for warm_up in (None, prepare_history, advance_history):
            if warm_up:
                warm_up(conversation)
            for client in clients.values():
                client.post_body(protocol, conversation.encode_body(), headers, query)
        for _ in range(step_count):
            advance_history(conversation)
            data = conversation.encode_body()
            for name in rng.sample(list(clients), len(clients)):
                timing = clients[name].post_body(protocol, data, headers, query)
                for metric in METRICS:
                    samples[metric, name].append(getattr(timing, metric))
                assert name != "gearbox" or b"gear=max" in timing.head
                time.sleep(0.002)  # lets the proxy finish its work after the response
    return {
        metric: {
            name: median(samples[metric, name]) - median(samples[metric, "direct"])
            for name in clients
            if name != "direct"
        }
        for metric in METRICS
    }


def create_clients(harness, names=None, reply_mode="burst"):
    return {
        name: proxy.create_client(reply_mode)
        for name, proxy in harness.proxies.items()
        if not names or name in names
    }


def create_baseline_clients(harness, reply_mode="burst"):
    return create_clients(harness, ("direct", "bare", "gearbox"), reply_mode)


def generate_conversations(
    protocol, size, rounds, prepare_history=None, conversation_class=WorkloadConversation, **options
):
    """Yield `rounds` conversations, each with `prepare_history` or a function that grows it to `size`."""
    prepare_history = prepare_history or (lambda conversation: conversation.grow_to_size(size))
    for _ in range(rounds):
        yield conversation_class(protocol, **options), prepare_history


def measure_steps(harness, rounds):
    for protocol in PATHS:
        # The other gateways are set up for Messages only.
        clients = create_clients(
            harness, None if protocol == "messages" else ("direct", "nginx", "bare", "gearbox")
        )
        if switchyard := harness.switchyards.get(protocol):
            clients["switchyard"] = switchyard.create_client()
        for (label, size), target in zip(SIZES.items(), (1.25, 0.5, 0.2), strict=True):
            durations = measure_overhead(
                clients, generate_conversations(protocol, size, rounds), WorkloadConversation.append_step
            )
            yield ResultRow(f"Step, {protocol}, {label}", durations, "ms", "bare", target)


def measure_relay_overhead(harness, rounds):
    clients = create_baseline_clients(harness) | {
        "aiohttp alone": harness.start_module("baseline_proxy", harness.mock_url, "unread").create_client()
    }
    for label in ("60 KB", "500 KB"):
        durations = measure_overhead(
            clients,
            generate_conversations("messages", SIZES[label], rounds),
            WorkloadConversation.append_step,
        )
        yield ResultRow(f"Step beside a plain relay, {label}", durations, "ms", "aiohttp alone")


def measure_uncached_requests(harness, rounds):
    def replace_first_message(conversation):
        conversation.history[0] = {"role": "user", "content": f"A summary {conversation.random.random()}"}

    for protocol in PATHS:
        for label, size in SIZES.items():
            durations = measure_overhead(
                create_baseline_clients(harness),
                generate_conversations(protocol, size, rounds),
                replace_first_message,
                step_count=8,
            )
            yield ResultRow(f"First sight, {protocol}, {label}", durations, "ms", "bare", 2)


def measure_unstreamed_requests(harness, rounds):
    def prepare_history(conversation):
        conversation.grow_to_size(500_000).fields["stream"] = False

    for protocol in PATHS:
        conversations = ((WorkloadConversation(protocol), prepare_history) for _ in range(rounds))
        durations = measure_overhead(
            create_baseline_clients(harness, "unstreamed"),
            conversations,
            WorkloadConversation.append_step,
            "total_ms",
        )
        yield ResultRow(f"Not streamed, {protocol}, 500 KB, total", durations, "ms", "bare")


def measure_translation(harness, rounds):
    clients = {
        "direct": harness.proxies["direct"].create_client(),
        "gearbox": harness.proxies["gearbox"].create_client("chat"),
    }
    if "litellm" in harness.proxies:
        clients["litellm"] = harness.translating_litellm.create_client()
    durations = measure_overhead(
        clients,
        generate_conversations("messages", 500_000, rounds),
        WorkloadConversation.append_step,
        "total_ms",
        step_count=10,
    )
    yield ResultRow("Messages to Chat, 500 KB, 500 events, total", durations, "ms", "litellm", 0.05)


def measure_images(harness, rounds):
    def prepare_history(conversation):
        for number in range(20):
            # PNG decoders ignore the padding after the last chunk.
            conversation.append_step(output=[make_screenshot(f"Figure {number}").ljust(500_000, b"\0")])

    durations = measure_overhead(
        create_baseline_clients(harness),
        [(WorkloadConversation("messages"), prepare_history)],
        WorkloadConversation.append_step,
        step_count=STEPS_PER_CONVERSATION * rounds,
    )
    yield ResultRow("Step after 20 images of 500 KB", durations, "ms", "bare", 1)


def measure_body_variants(harness, rounds):
    def move_marker(conversation):
        for message in conversation.history[-4:]:
            message["content"][-1].pop("cache_control", None)
        conversation.append_step()
        conversation.history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}

    def append_tiny_steps(conversation):
        for _ in range(5000):
            conversation.append_step(8)

    def measure_variant(label, advance_history=WorkloadConversation.append_step, **options):
        conversations = generate_conversations("messages", 500_000, rounds, **options)
        return ResultRow(
            label,
            measure_overhead(create_baseline_clients(harness), conversations, advance_history, step_count=10),
            "ms",
            "bare",
        )

    yield measure_variant(
        "Indented, 500 KB", dumps=lambda body: orjson.dumps(body, option=orjson.OPT_INDENT_2)
    )
    yield measure_variant("Escaped as by Python's json, 500 KB", dumps=lambda body: json.dumps(body).encode())
    yield measure_variant("Moving cache_control, 500 KB", move_marker)
    yield measure_variant(
        "Messages first, 500 KB", dumps=lambda body: orjson.dumps({"messages": None} | body)
    )
    yield measure_variant("Messages last, 500 KB", dumps=lambda body: orjson.dumps({"tools": None} | body))
    yield measure_variant("No session id, 500 KB", has_session_id=False)
    yield measure_variant(
        "One message of 10 MB",
        prepare_history=lambda conversation: conversation.append_step(
            output=conversation.sample_text(100_000) * 100
        ),
    )
    yield measure_variant("10,000 tiny messages", prepare_history=append_tiny_steps)


def measure_planned_steps(harness, rounds):
    for protocol in PATHS:
        client, durations = harness.proxies["gearbox"].create_client("plan"), []
        for _ in range(rounds * 2):
            conversation = WorkloadConversation(protocol)
            client.post_body(protocol, conversation.encode_body(), conversation.headers)
            conversation.grow_to_size(500_000)
            for step in range(9):
                timing = client.post_body(protocol, conversation.encode_body(), conversation.headers)
                conversation.append_reply(timing.body)
                conversation.add_tool_results("ok\n")
                if step:
                    assert conversation.last_reply.calls[0].arguments == {"command": f"make {step - 1}"}
                    durations.append(timing.total_ms)
        yield ResultRow(
            f"Planned step, {protocol}, 500 KB, total", {"gearbox": median(durations)}, "ms", None, 3
        )
