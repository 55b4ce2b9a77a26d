"""Measures a step after an idle period, with a TLS provider at a round-trip time of 100 ms.

Run as a program, this module is the relay that delays all data and simulates the TCP handshake's delay.
"""

import asyncio
import ssl
import sys
import time
from statistics import median

import trustme

from benchmarks.speed.client import HttpClient
from benchmarks.speed.report import ResultRow
from benchmarks.speed.workload import WorkloadConversation

ROUND_TRIP_SECONDS = 0.1
PAUSE_SECONDS = 6


def measure_step_after_pause(harness, rounds):
    authority, certificate, authority_file = (
        trustme.CA(),
        harness.directory / "mock.pem",
        harness.directory / "authority.pem",
    )
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(authority_file)
    delay_relay = harness.start_module(
        "remote_provider", harness.start_module("mock_provider", certificate).port
    )
    gearbox = harness.start_gearbox(
        f"https://127.0.0.1:{delay_relay.port}/burst", {"SSL_CERT_FILE": str(authority_file)}
    )
    direct = HttpClient(
        delay_relay.port, "/burst", tls_context=ssl.create_default_context(cafile=authority_file)
    )
    clients, conversation = (
        {"direct": direct, "gearbox": gearbox.create_client()},
        WorkloadConversation("messages").grow_to_size(60_000),
    )
    durations = {name: [] for name in clients}
    for round_index in range(rounds + 1):
        time.sleep(PAUSE_SECONDS if round_index else 0)
        conversation.append_step()
        for name, client in clients.items():
            durations[name].append(
                client.post_body("messages", conversation.encode_body(), conversation.headers).first_byte_ms
            )
    medians = {name: median(values[1:]) for name, values in durations.items()}
    yield ResultRow("First byte after a 6 s pause, TLS, 100 ms away", medians, "ms", "direct", 1)


async def copy_with_delay(reader, writer):
    loop = asyncio.get_running_loop()
    while data := await reader.read(2**20):
        loop.call_later(ROUND_TRIP_SECONDS / 2, writer.write, data)
    loop.call_later(ROUND_TRIP_SECONDS / 2, writer.close)


async def main(port, upstream_port):
    async def handle_connection(reader, writer):
        await asyncio.sleep(ROUND_TRIP_SECONDS)
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", upstream_port)
        await asyncio.gather(
            copy_with_delay(reader, upstream_writer),
            copy_with_delay(upstream_reader, writer),
            return_exceptions=True,
        )

    await (await asyncio.start_server(handle_connection, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
