"""Measures CPU time, memory, startup time, and the latency of small requests under heavy load."""

import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from benchmarks.speed.report import ResultRow
from benchmarks.speed.workload import WorkloadConversation
from tests.support.images import make_screenshot

MEMORY_LIMIT_MEGABYTES = 400
REQUEST_INTERVAL_SECONDS = 0.02


def build_bodies(step_count, size=60_000):
    """Return a conversation's headers and bodies: the first request, then `step_count` steps."""
    conversation = WorkloadConversation("messages")
    bodies = [conversation.encode_body()]
    conversation.grow_to_size(size)
    for _ in range(step_count):
        conversation.append_step(40)
        bodies.append(conversation.encode_body())
    return conversation.headers, bodies


def replay_bodies(client, headers, bodies):
    return [client.post_body("messages", data, headers) for data in bodies]


def measure_cpu_seconds(proxy, workload):
    initial_seconds = proxy.get_cpu_seconds()
    workload()
    time.sleep(0.4)  # includes Gearbox's next flush of records
    return proxy.get_cpu_seconds() - initial_seconds


def measure_cpu(harness, rounds):
    for reply_mode, label, step_count, repeats in (
        ("burst", "in a burst", 40, 8),
        ("paced", "at 2 ms an event", 2, 2),
    ):
        cpu_totals = {"bare": 0, "gearbox": 0}
        for _ in range(rounds):
            workload = [build_bodies(step_count) for _ in range(repeats)]
            for name in cpu_totals:
                client = harness.proxies[name].create_client(reply_mode)
                cpu_totals[name] += measure_cpu_seconds(
                    harness.proxies[name],
                    lambda client=client, workload=workload: [
                        replay_bodies(client, *conversation) for conversation in workload
                    ],
                )
        durations = {
            name: seconds * 1000 / (rounds * repeats * (step_count + 1))
            for name, seconds in cpu_totals.items()
        }
        yield ResultRow(f"CPU for 500 events {label}", durations, "ms", "bare", 1.15)


def measure_throughput(harness, rounds):
    rates = {}
    for name in harness.proxies.keys() & {"bare", "gearbox", "portkey"}:
        proxy, workload = harness.proxies[name], [build_bodies(10 * rounds) for _ in range(32)]
        with ThreadPoolExecutor(32) as pool:
            jobs = (
                pool.submit(replay_bodies, proxy.create_client(), *conversation) for conversation in workload
            )
            seconds = measure_cpu_seconds(proxy, lambda jobs=jobs: [job.result() for job in list(jobs)])
        rates[name] = 32 * (10 * rounds + 1) / seconds
    yield ResultRow("32 clients at 60 KB, requests a CPU-second", rates, "", "portkey", 2, is_minimum=True)


def measure_startup(harness, rounds):
    checkouts = {"gearbox": None} | ({"release": harness.release} if harness.release else {})
    seconds, megabytes, (headers, bodies) = defaultdict(list), defaultdict(list), build_bodies(0)
    for _ in range(rounds * 2):
        for name, checkout in checkouts.items():
            started_at = time.perf_counter()
            gearbox = harness.start_gearbox(checkout=checkout)
            replay_bodies(gearbox.create_client(), headers, bodies)
            seconds[name].append(time.perf_counter() - started_at)
            time.sleep(0.5)
            megabytes[name].append(gearbox.get_rss_megabytes())
            gearbox.process.kill()
    for label, samples, unit, target in (
        ("Start to first served request", seconds, "s", 0.5),
        ("Idle memory", megabytes, "MB", 80),
    ):
        yield ResultRow(label, {name: median(values) for name, values in samples.items()}, unit, None, target)


def measure_memory(harness, rounds):
    gearbox, workload = harness.start_gearbox(), [build_bodies(1) for _ in range(500)]
    with ThreadPoolExecutor(500) as pool:
        jobs = [
            pool.submit(replay_bodies, gearbox.create_client("slow"), headers, bodies[1:])
            for headers, bodies in workload
        ]
        peak_megabytes = 0
        while not all(job.done() for job in jobs):
            peak_megabytes = max(peak_megabytes, gearbox.get_rss_megabytes())
            time.sleep(0.2)
    assert all(b"message_stop" in job.result()[0].body for job in jobs)
    yield ResultRow(
        "Memory with 500 open streams, none failing",
        {"gearbox": peak_megabytes},
        "MB",
        None,
        MEMORY_LIMIT_MEGABYTES,
    )

    client, (_, (_, large_body)) = gearbox.create_client(), build_bodies(1, 4_000_000)
    for index in range(1000):
        data = large_body.replace(b"Fix the crash", b"Fix crash %d" % index, 1)
        client.post_body("messages", data, {"x-gearbox-session": f"large-{index}"})
        peak_megabytes = max(peak_megabytes, gearbox.get_rss_megabytes())
    yield ResultRow(
        "Memory after 1,000 sessions of 4 MB", {"gearbox": peak_megabytes}, "MB", None, MEMORY_LIMIT_MEGABYTES
    )
    gearbox.process.kill()


def measure_fairness(harness, rounds):
    def build_image_body(index):
        conversation = WorkloadConversation("messages")
        conversation.add_message(
            make_screenshot(f"Page {index} {time.time()}\n" + "A line of text on the screen\n" * 12)
        )
        return conversation.encode_body()

    huge_body = WorkloadConversation("messages").grow_to_size(40_000_000).encode_body()
    loads = {
        "OCR runs": [build_image_body(index) for index in range(2 * rounds)],
        "40 MB bodies arrive": [
            huge_body.replace(b"Fix the", b"Fix %d" % index, 1) for index in range(2 * rounds)
        ],
    }
    for label, heavy_bodies in loads.items():
        workload = [build_bodies(40) for _ in range(30 * rounds)]
        direct_ms = median(
            timing.first_byte_ms
            for timing in replay_bodies(harness.proxies["direct"].create_client(), *workload[0])
        )
        gearbox, durations = harness.proxies["gearbox"], []
        # A separate process sends the large requests, so that they do not distort this one's timings.
        load_process = multiprocessing.get_context("fork").Process(
            target=replay_bodies, args=(gearbox.create_client(), {}, heavy_bodies)
        )
        load_process.start()
        client, scheduled_at = gearbox.create_client(), time.perf_counter()
        for headers, data in ((headers, data) for headers, bodies in workload for data in bodies):
            # Latency starts at the scheduled time, so a stall counts for every request that it delays.
            scheduled_at += REQUEST_INTERVAL_SECONDS
            time.sleep(max(scheduled_at - time.perf_counter(), 0))
            delay_ms = (time.perf_counter() - scheduled_at) * 1000
            durations.append(delay_ms + client.post_body("messages", data, headers).first_byte_ms - direct_ms)
            if not load_process.is_alive():
                break
        load_process.join()
        health = client.send_request("GET", "/gearbox/api/health").body
        assert load_process.exitcode == 0
        assert b"unavailable" not in health
        p99_ms = quantiles(durations, n=100, method="inclusive")[-1]
        yield ResultRow(f"Small requests while {label}, p99", {"gearbox": p99_ms}, "ms", None, 25)
