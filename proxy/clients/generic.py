"""Any client that no other adapter matches."""

from proxy.clients.adapter import GEARBOX_SESSION_HEADER, ClientAdapter


class GenericAdapter(ClientAdapter):
    is_coding_agent = False
    session_headers = (GEARBOX_SESSION_HEADER,)
    cache_key_headers = ("x-session-id", "x-session-affinity", "x-thread-id")
