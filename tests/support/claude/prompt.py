"""A Messages request as a sequence of blocks, and the prompt cache that stores prefixes of it."""

import json
from dataclasses import dataclass
from hashlib import sha256

LOOKBACK_BLOCKS = 20
TTL_SECONDS = {"5m": 300, "1h": 3600}
THINKING_TYPES = ("thinking", "redacted_thinking")


def get_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def compute_hash(*values):
    return sha256(json.dumps(values).encode()).hexdigest()[:32]


@dataclass
class Block:
    path: str
    role: str
    value: dict
    """The block's content without `cache_control` markers."""
    markers: list
    is_cacheable: bool

    @property
    def token_count(self):
        return len(json.dumps(self.value)) // 4


def _parse_block(path, role, source):
    value, markers = dict(source), []
    if value.get("type") == "tool_result" and value.get("content"):
        inner = [_parse_block(path, role, block) for block in get_blocks(value["content"])]
        value["content"] = [block.value for block in inner]
        markers = [marker for block in inner for marker in block.markers]
    if marker := value.pop("cache_control", None):
        markers.append(marker)
    return Block(path, role, value, markers, value.get("type") not in THINKING_TYPES)


def list_blocks(body):
    """Returns the blocks in prompt order (tools, system, messages), excluding deferred tools."""
    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    sections = [("tools", "tools", tools), ("system", "prompt", get_blocks(body.get("system")))]
    for index, message in enumerate(body["messages"]):
        sections.append((f"messages.{index}.content", message["role"], get_blocks(message.get("content"))))
    blocks = [
        _parse_block(f"{path}.{index}", role, value)
        for path, role, values in sections
        for index, value in enumerate(values)
    ]
    if marker := body.get("cache_control"):
        next(block for block in reversed(blocks) if block.is_cacheable).markers.append(marker)
    return blocks


@dataclass
class CacheUsage:
    prompt_tokens: int
    read_tokens: int
    written_tokens: int


class PromptCache:
    """Writes an entry at each marker. Reads the longest entry within the look-back of any marker."""

    def __init__(self):
        self.current_time = 0
        """The simulated time in seconds, which a test advances."""
        self._entries = {}

    def process_request(self, body, min_cached_tokens):
        blocks = list_blocks(body)
        prefixes = list(self._list_prefixes(body, blocks))
        marked = [index for index, block in enumerate(blocks) if block.markers]
        reachable = {n for index in marked for n in range(max(index - LOOKBACK_BLOCKS + 1, 0), index + 1)}
        hits = [prefixes[index] for index in sorted(reachable) if self._is_live(prefixes[index][0])]
        for key, _ in hits:
            self._entries[key] = self.current_time, self._entries[key][1]
        read_tokens = cached_tokens = hits[-1][1] if hits else 0
        for index in marked:
            key, token_count = prefixes[index]
            if token_count >= min_cached_tokens:
                ttl = TTL_SECONDS[blocks[index].markers[-1].get("ttl", "5m")]
                self._entries[key] = self.current_time, ttl
                cached_tokens = max(cached_tokens, token_count)
        return CacheUsage(prefixes[-1][1], read_tokens, cached_tokens - read_tokens)

    def _is_live(self, key):
        last_use, ttl = self._entries.get(key, (0, 0))
        return self.current_time < last_use + ttl

    def _list_prefixes(self, body, blocks):
        """Yield the key and token count of each prefix. These settings invalidate the messages."""
        settings = [body.get(name) for name in ("thinking", "output_config", "tool_choice")]
        key, token_count = body["model"], 0
        for block in blocks:
            is_message = block.path.startswith("messages")
            key = compute_hash(key, block.role, block.value, settings if is_message else None)
            token_count += block.token_count
            yield key, token_count
