"""Edits a DSH patch file, including the `insert` entry that loads the Gearbox plugin."""

from ruamel.yaml.nodes import Node

from gearbox_app.config_editor.document import ValueChange, YamlDocument
from gearbox_app.config_editor.yaml_text import KeyPath

PLUGIN_ROW = "dsh-gearbox"
PLUGIN_ENTRY = (f"insert {PLUGIN_ROW}",)
"""The key path of the whole entry `{insert: [ROW]}`, which has no `id` of its own."""


class PatchDocument(YamlDocument):
    def set_value(self, key_path: KeyPath, value: object) -> ValueChange:
        if key_path != PLUGIN_ENTRY:
            return super().set_value(key_path, value)
        if self.get(key_path):
            self.remove_entry(key_path)
        self.add_entry(key_path, value)
        return ValueChange(key_path, value, 0, None)

    def undo_change(self, change: ValueChange) -> None:
        """Removes even an edited plugin entry and its overrides, because the plugin's files are deleted."""
        if change.key_path != PLUGIN_ENTRY:
            super().undo_change(change)
            return
        if self.get(PLUGIN_ENTRY):
            self.remove_entry(PLUGIN_ENTRY)
        for _ in [row for row in self.get(()) or () if isinstance(row, dict) and row.get("id") == PLUGIN_ROW]:
            self.remove_entry((PLUGIN_ROW,))

    def _get_path_nodes(self, key_path: KeyPath) -> list[Node]:
        if key_path != PLUGIN_ENTRY:
            return super()._get_path_nodes(key_path)
        for node, entry in zip(self._root.value, self.get(()) or (), strict=False):
            match entry:
                case {"insert": [{"id": row_id}]} if row_id == PLUGIN_ROW:
                    return [self._root, node]
        return [self._root]
