"""Finds the OS user at the other end of a loopback TCP connection, with Linux's sock_diag(7)."""

import os
import socket
import struct
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

type SocketAddress = tuple[Any, ...]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_LISTEN = 10
_LOOPBACK_INTERFACE_INDEX = 1
_ALL_BITS = 0xFFFFFFFF

# nlmsghdr and inet_diag_req_v2. Ports and addresses are in network byte order, so they are packed as bytes.
_REQUEST = struct.Struct("=IHH8x BB2xI 2s2s16s16sIII")
# The message type of nlmsghdr, then the state, uid and inode of inet_diag_msg.
_RESPONSE = struct.Struct("=4xH10x xB62x II")


def get_peer_uid(peer: SocketAddress, local: SocketAddress) -> int | None:
    """The uid that owns the socket connected from `peer` to `local`, or None if it cannot be determined.

    This is one lookup in the kernel's hash table, whereas /proc/net/tcp lists every socket.
    """
    if sys.platform != "linux":
        return None
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            netlink.send(_build_request(peer, local))
            # The kernel queues its response before `send` returns.
            message_type, state, uid, inode = _RESPONSE.unpack_from(netlink.recv(4096, socket.MSG_DONTWAIT))
    except OSError, struct.error:
        return None
    # A closed socket has no inode and reports uid 0. Without a connection, the kernel returns any listener.
    is_connected = message_type == _SOCK_DIAG_BY_FAMILY and inode and state != _TCP_LISTEN
    return int(uid) if is_connected else None


def is_peer_lookup_available() -> bool:
    """Whether `get_peer_uid` works here. Some kernels and sandboxes have no sock_diag."""
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname()) as client,
        ):
            return get_peer_uid(client.getsockname(), client.getpeername()) == os.geteuid()
    except OSError:
        return False


def _build_request(peer: SocketAddress, local: SocketAddress) -> bytes:
    source, destination = _parse_host(peer[0]), _parse_host(local[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    return _REQUEST.pack(
        *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
        *(family, socket.IPPROTO_TCP, _ALL_BITS),  # any state
        *(peer[1].to_bytes(2), local[1].to_bytes(2), source.packed, destination.packed),
        *(_LOOPBACK_INTERFACE_INDEX, _ALL_BITS, _ALL_BITS),  # no cookie
    )


def _parse_host(host: str) -> IPv4Address | IPv6Address:
    address = ip_address(host)
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
