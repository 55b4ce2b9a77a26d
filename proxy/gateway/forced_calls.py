"""Emulates a forced `tool_choice` for a model that rejects one."""

from proxy.gateway.prepare import PreparedRequest
from proxy.gateway.reply_translation import parse_reply_json
from proxy.gateway.trace import RequestTrace
from proxy.gateway.upstream import UpstreamClient
from proxy.pipeline.reply import Reply
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.forced_tool import ANY_TOOL
from proxy.utils import sse
from proxy.utils.errors import UpstreamReplyError, report_malformed_reply


async def require_call(
    upstream: UpstreamClient, prepared: PreparedRequest, trace: RequestTrace, reply: Reply
) -> Reply:
    """Buffer `reply`, and ask once more if it lacks the call. Raise `UpstreamReplyError` if that fails too.

    The first request has no instruction, so that the next step extends its prompt.
    """
    name, protocol = prepared.target.forced_tool, prepared.context.view.protocol
    if not name or await _is_acceptable(protocol, reply, name):
        return reply
    tool = "one of the tools" if name == ANY_TOOL else f"the tool `{name}`"
    instruction = {"role": "user", "content": f"Respond only with a call to {tool}. Write no text."}
    reply = await upstream.send(prepared, trace, [instruction])
    if await _is_acceptable(protocol, reply, name):
        return reply
    raise UpstreamReplyError(f"The model rejects a forced `tool_choice`, and did not call {tool} when asked")


async def _is_acceptable(protocol: ProtocolAdapter, reply: Reply, name: str) -> bool:
    """Return whether `reply` has the call, or is a failure that the client must see."""
    if not reply.ok:
        return True
    data = await reply.read()
    payloads = map(sse.get_payload, sse.split_events(data)) if reply.streamed else [data]
    events = [parse_reply_json(payload) for payload in payloads if payload.lstrip().startswith(b"{")]
    with report_malformed_reply():
        if any(map(protocol.is_failure, events)):
            return True
        turn = protocol.get_turn(protocol.assemble_reply(events) if reply.streamed else events[0])
        names = [call.name for message in turn for call in protocol.get_calls(message)]
        return any(name in (ANY_TOOL, called, called.rpartition(".")[2]) for called in names)
