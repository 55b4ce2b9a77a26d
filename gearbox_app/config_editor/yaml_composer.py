"""Composes YAML nodes and records the position of each alias, which the nodes do not keep."""

from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import Node


class Alias(NamedTuple):
    target: Node
    parent: Node
    key: Node | int | None
    """The key node in a mapping, or the index in a sequence. None if the alias is itself a key."""
    start: int
    end: int


def compose_with_aliases(text: str) -> tuple[Node, list[Alias]]:
    """Raises `YAMLError`."""
    aliases: list[Alias] = []

    class RecordingComposer(Composer):
        def compose_node(self, parent: Any, index: Any) -> Any:
            event = self.parser.peek_event()
            node = super().compose_node(parent, index)
            if isinstance(event, AliasEvent):
                aliases.append(Alias(node, parent, index, event.start_mark.index, event.end_mark.index))
            return node

    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = RecordingComposer
    return yaml.compose(text), aliases
