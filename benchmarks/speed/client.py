"""An HTTP client that does minimal parsing, so that its overhead is the same for every proxy."""

import re
import socket
import time
from typing import NamedTuple

from tests.support.provider import PATHS


class TimedResponse(NamedTuple):
    first_byte_ms: float
    """Milliseconds to the first byte of the body."""
    total_ms: float
    head: bytes
    body: bytes


class HttpClient:
    def __init__(self, port, base_path="", headers=None, tls_context=None):
        self.port, self.base_path, self.headers, self.tls_context = (
            port,
            base_path,
            headers or {},
            tls_context,
        )
        self.socket = None

    def post_body(self, protocol, body, headers, query=""):
        return self.send_request("POST", f"{self.base_path}/v1{PATHS[protocol]}{query}", body, headers)

    def send_request(self, method, path, body=b"", headers=None):
        headers = {"host": "127.0.0.1", "content-type": "application/json", **(headers or {}), **self.headers}
        lines = [
            f"{method} {path} HTTP/1.1",
            *map(": ".join, headers.items()),
            f"content-length: {len(body)}",
        ]
        parts = ["\r\n".join([*lines, "", ""]).encode(), body]
        # Copying a huge body would take CPU time from the measured process.
        parts = [b"".join(parts)] if len(body) < 2**24 else parts
        if self.socket and time.perf_counter() - self.last_used_at > 3:
            self.close()  # DSH closes idle connections too; no proxy times out sooner
        started_at = time.perf_counter()
        self.socket = self.socket or self.open_socket()
        for part in parts:
            self.socket.sendall(part)
        received = b""
        while not received.partition(b"\r\n\r\n")[2]:
            received += self.receive_chunk()
        first_byte_at = time.perf_counter()
        head, _, body_start = received.partition(b"\r\n\r\n")
        response_body, length_match = bytearray(body_start), re.search(rb"(?i)content-length: *(\d+)", head)
        while (
            len(response_body) < int(length_match[1])
            if length_match
            else not response_body.endswith(b"\r\n0\r\n\r\n")
        ):
            response_body += self.receive_chunk()
        self.last_used_at = time.perf_counter()
        if head[9:12] != b"200":
            raise RuntimeError(f"{path} got {head[9:12]}: {response_body[:300]}")
        if b"connection: close" in head.lower():
            self.close()
        return TimedResponse(
            (first_byte_at - started_at) * 1000, (self.last_used_at - started_at) * 1000, head, response_body
        )

    def open_socket(self):
        tcp_socket = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return (
            self.tls_context.wrap_socket(tcp_socket, server_hostname="127.0.0.1")
            if self.tls_context
            else tcp_socket
        )

    def receive_chunk(self):
        if data := self.socket.recv(2**18):
            return data
        raise ConnectionError("the connection closed before the response ended")

    def close(self):
        if self.socket:
            self.socket.close()
        self.socket = None
