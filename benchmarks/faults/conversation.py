"""Simulates a client: continues one conversation, retries failed requests and validates responses."""

import asyncio
import json
import random

import aiohttp

from benchmarks.faults.fault_injector import (
    CONVERSATION_TAG,
    FAULTS,
    REPLY_KINDS,
    SCRIPT_HEADER,
    RequestScript,
)
from proxy.utils.errors import UpstreamReplyError
from tests.support.client import ClientReply
from tests.support.provider import PATHS
from tests.support.replies import read_reply

REQUEST_TIMEOUT_SECONDS = 30
FAULT_PROBABILITY = 0.2
CLIENT_BEHAVIOURS = {
    "reads": 0.92,
    "reads slowly": 0.03,
    "disconnects midway": 0.03,
    "disconnects immediately": 0.02,
}
GEAR_SWITCH_PROBABILITY = 0.04

_BASH_SCHEMA = {
    "type": "object",
    "properties": {"description": {"type": "string"}, "command": {"type": "string"}},
}


class FaultConversation:
    def __init__(self, number, seed, gearbox, injector, report):
        self._gearbox, self._injector, self._report = gearbox, injector, report
        self._rng = random.Random(f"{seed} {number}")
        self._tag, self._request_count = f"conversation-{number}", 0
        self._has_session_id, self._gear, self._requested_gear = number % 5 < 3, "max", None
        protocols = list(PATHS)
        self._client = gearbox.create_client(
            protocols[number % 3],
            session=self._tag if self._has_session_id else None,
            base=f"/r/{protocols[number // 3 % 3]}",
            stream=number % 4 != 3,
            effort="high",
            tools={"bash": _BASH_SCHEMA},
            headers={"user-agent": "deepseek-harness/1"},
        )
        self._client.add_message(f"Find out why the test fails in {self._tag}", self._tag.encode())

    async def run_step(self):
        """Send one request. If it fails, the next step sends it again."""
        rng, counts = self._rng, self._report.counts
        self._request_count += 1
        (behaviour,) = rng.choices(list(CLIENT_BEHAVIOURS), list(CLIENT_BEHAVIOURS.values()))
        fault = rng.choice(FAULTS) if rng.random() < FAULT_PROBABILITY else None
        script = RequestScript(
            self._tag,
            self._request_count,
            rng.choice(REPLY_KINDS),
            fault,
            is_padded=behaviour == "reads slowly",
        )
        self._injector.scripts[self._tag] = script
        if not self._has_session_id and not self._client.last_reply:
            # Without a session ID, a retried first request is indistinguishable from a new conversation.
            self._injector.cached_prompts.pop(self._tag, None)
        counts[f"client: {behaviour}"] += 1
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                reply = await self._send_request(script, behaviour)
                if reply and self._validate_reply(script, reply):
                    counts["replies accepted"] += 1
                    await self._append_next_input(reply)
        except TimeoutError:
            self._report.record_check(
                "hang", False, f"{script.id} ({script.reply_kind}, {fault}, {behaviour}) did not end"
            )
        else:
            self._report.record_check("hang", True, "")

    async def _send_request(self, script, behaviour):
        """Return the reply, or None if the connection closed before the response ended."""
        if behaviour == "disconnects immediately":
            request_task = asyncio.ensure_future(self._send_request(script, "reads"))
            await asyncio.wait([request_task], timeout=0.005)
            request_task.cancel()
            return None
        try:
            async with self._client.post(**{SCRIPT_HEADER: script.id}) as response:
                data = await response.content.read(100)
                if behaviour == "disconnects midway":
                    response.close()
                    return None
                while behaviour == "reads slowly" and (chunk := await response.content.read(2**15)):
                    data += chunk
                    await asyncio.sleep(0.01)
                data += await response.content.read()
        except aiohttp.ClientError:
            return None
        return ClientReply(response.status, response.headers, data, [], None)

    def _validate_reply(self, script, reply):
        record_check = self._report.record_check
        # Only an injected fault may cause an error, and its status must be the provider's or 502.
        expected_statuses = (200, 429, 502, 503) if script.fault else (200,)
        record_check(
            "failure", reply.status in expected_statuses, f"{script.id} got {reply.status} {reply.data[:200]}"
        )
        if reply.status != 200:
            return False
        try:
            reply.turn, _ = read_reply(self._client.protocol, reply.data)
        except AssertionError, LookupError, ValueError:
            # Gearbox relays a provider's invalid JSON body unchanged; no client parses it as a reply.
            is_relayed = not self._client.fields["stream"] and script.fault in ("garbage", "early end")
            # A stream may report an injected fault in its last event instead of closing the connection.
            last_event = reply.data.rstrip().rpartition(b"\n\n")[2]
            is_reported = bool(script.fault) and UpstreamReplyError.code.encode() in last_event
            record_check(
                "truncation", is_relayed or is_reported, f"{script.id} ended cleanly with an incomplete reply"
            )
            return False
        is_planned = reply.applied.get("plans", "").startswith("step")
        self._report.counts["planned steps"] += is_planned
        if self._requested_gear:
            record_check(
                "setting", f"Gear {self._requested_gear}," in reply.text, f"{script.id} got {reply.text!r}"
            )
            self._record_gear_switch(self._requested_gear, "in the chat")
        else:
            record_check(
                "truncation",
                is_planned or script.is_completed,
                f"{script.id} was truncated but appears complete",
            )
            tags = set(CONVERSATION_TAG.findall(json.dumps(reply.turn)))
            is_own_reply = tags == {self._tag} and (is_planned or reply.text == f"Reply {script.id}.")
            record_check("session", is_own_reply, f"{script.id} got {reply.text!r}")
            gear = reply.applied.get("gear", "off")
            record_check("setting", gear == self._gear, f"{script.id} ran in gear {gear}, not {self._gear}")
        if script.prompt:
            self._injector.cached_prompts[self._tag] = script.prompt
        return True

    async def _append_next_input(self, reply):
        client, rng = self._client, self._rng
        client.history, client.last_reply = client.history + reply.turn, reply
        if reply.calls:
            client.add_tool_results(*["1 passed"] * len(reply.calls))
            return
        gear = rng.choice(("off", "fast", "max")) if rng.random() < GEAR_SWITCH_PROBABILITY else None
        if gear and (not self._has_session_id or rng.random() < 0.5):
            self._requested_gear = gear
            client.add_message(f"/gear {gear}")
            return
        client.add_message("Go on", *[rng.randbytes(8)] * (rng.random() < 0.03))
        if gear:
            await self._patch_gear(gear)

    async def _patch_gear(self, gear):
        while True:
            try:
                status, state = await self._gearbox.patch(self._tag, gear=gear)
                break
            except aiohttp.ClientError:
                await asyncio.sleep(0.1)
        self._report.record_check("failure", status == 200, f"PATCH of session {self._tag} got {state}")
        self._record_gear_switch(gear, "by the API")

    def _record_gear_switch(self, gear, method):
        self._report.counts[f"gear switched {method}"] += 1
        if gear != self._gear:
            self._injector.cached_prompts.pop(
                self._tag, None
            )  # a user's gear switch may invalidate the cache
        self._gear, self._requested_gear = gear, None
