"""The script and the request log that the strict fakes share."""

from collections import deque

from tests.support.replies import ScriptedReply


class StrictFake:
    """Takes over the requests of `provider`. A subclass implements `handle_request`."""

    def __init__(self, provider):
        self.script = deque()
        self.accepted = []
        self.rejections = []
        provider.default = self.handle_request

    def add_replies(self, *replies):
        self.script.extend(ScriptedReply(reply) if isinstance(reply, str) else reply for reply in replies)
