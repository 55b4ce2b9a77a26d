"""Changes a route's options in its YAML file, and preserves the rest."""

import errno
import os
import re
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import UNSET

from gearbox_app.api_models import OptionChange, OptionValue
from gearbox_app.config_editor import files
from gearbox_app.config_editor.route_options import (
    SECTIONS_KEY,
    get_option_values,
    is_editable,
    list_leaves,
    restore_sections,
)
from gearbox_app.config_editor.yaml_lists import YamlListText
from gearbox_app.config_editor.yaml_text import KeyPath, YamlText, format_json
from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.config.paths import list_route_files
from proxy.config.schema import Config
from proxy.pipeline.stage import load_installed_stages
from proxy.utils.reasons import Reason, make_reason

_FILE_MODIFIED = make_reason("settings.file_modified", "The file was modified after it was read")
_PLAIN_SCALAR = re.compile(r"(?!true$|false$|null$)[a-z][a-z-]*")
_save_lock = threading.Lock()


class EditError(Exception):
    """Nothing was written. `fields` has the cause for each rejected key."""

    status = 409

    def __init__(self, reason: Reason | str, fields: Mapping[KeyPath, Reason | str] | None = None) -> None:
        super().__init__(reason)
        self.reason, self.fields = reason, fields or {}


class InvalidEditError(EditError):
    """The requested changes are invalid."""

    status = 400


class RouteFile:
    """The file that defines a route, or would define it, and the config as it was read."""

    def __init__(self, config_path: Path, route: str) -> None:
        self.config_path, self._route = config_path, route
        self._path = find_route_file(config_path, route)
        self._route_key: KeyPath = ("routes", route) if self._path == config_path else ()
        self._text = files.read_text(self._path)
        drafts = {self._path: (self._text or "").removeprefix("\ufeff")}
        self.config = load_config(config_path, load_installed_stages(), drafts=drafts)

    def save_changes(self, changes: Sequence[OptionChange]) -> None:
        self._save_text(_apply_changes(self._path, self._text or "", self._route_key, changes), changes)

    def remove_route(self) -> None:
        if self._route_key:
            document = YamlText(self._path, self._text or "")
            document.remove_entry(self._route_key)
            if document.get_depth(self._route_key) == len(self._route_key):
                raise EditError("The route comes from a YAML anchor; edit the file by hand")
            self._save_text(document.text, [OptionChange((), None)])
        else:
            _check_writable(self._path, self._text)
            self._path.unlink()

    def _save_text(self, text: str, changes: Sequence[OptionChange]) -> None:
        config = _validate_draft(self.config_path, self._path, text, self._route, changes)
        _check_side_effects(self.config, config, self._route, changes)
        if text != self._text:
            _save_file(self._path, self._text, text)


@contextmanager
def open_route_file(config_path: Path, route: str) -> Iterator[RouteFile]:
    """Serializes edits, and converts their errors to `EditError`. The server calls it in a thread."""
    with _save_lock:
        try:
            yield RouteFile(config_path, route)
        except (ConfigError, files.SettingsError) as error:
            raise EditError(str(error)) from None
        except OSError as error:
            file = find_route_file(config_path, route)
            raise EditError(f"{file} cannot be saved: {error.strerror}") from None


def edit_route(config_path: Path, route: str, changes: Sequence[OptionChange]) -> None:
    """Saves `changes`, which must be to editable options."""
    with open_route_file(config_path, route) as file:
        _check_preconditions(file.config, route, changes)
        file.save_changes(changes)


def find_route_file(config_path: Path, route: str) -> Path:
    return next((file for file in list_route_files(config_path) if file.stem == route), config_path)


def is_read_only(file: Path) -> bool:
    """Also checks the mode, because root passes `os.access` and a rename ignores the mode."""
    return file.exists() and not (os.access(file, os.W_OK) and file.stat().st_mode & stat.S_IWUSR)


def _check_preconditions(config: Config, route: str, changes: Sequence[OptionChange]) -> None:
    if route not in config.routes:
        raise EditError(f"The config no longer has a route {route!r}")
    if forbidden_keys := [
        change.key for change in changes if not is_editable(config.routes[route], change.key, change.value)
    ]:
        raise InvalidEditError(
            make_reason("settings.not_editable", "An upstream, a key or a file path cannot be changed here"),
            dict.fromkeys(
                forbidden_keys, make_reason("settings.field_not_editable", "cannot be changed here")
            ),
        )
    current_values = get_option_values(config.routes[route])
    stale_keys = [
        change.key for change in changes if change.was not in (UNSET, current_values.get(change.key))
    ]
    if stale_keys:
        raise EditError(
            _FILE_MODIFIED,
            dict.fromkeys(stale_keys, make_reason("settings.field_modified", "was modified in the file")),
        )


def _validate_draft(
    config_path: Path, file: Path, draft: str, route: str, changes: Sequence[OptionChange]
) -> Config:
    try:
        return load_config(config_path, load_installed_stages(), drafts={file: draft.removeprefix("\ufeff")})
    except ConfigError as error:
        fields = {}
        for change in changes:
            # A rule about several keys, such as min and max, is reported at their parent.
            key = ("routes", route, *change.key)
            for problem in sorted(error.problems, key=lambda problem: len(problem.key)):
                # A problem in a list item belongs to the list.
                if problem.key == key[:-1] or problem.key[: len(key)] == key:
                    fields[change.key] = problem.message
        raise InvalidEditError(str(error), fields) from None


def _check_side_effects(before: Config, after: Config, route: str, changes: Sequence[OptionChange]) -> None:
    old_values, new_values = (dict(list_leaves(config.model_dump())) for config in (before, after))
    edited_keys = [change.key for change in changes] if route in before.routes else [()]
    prefixes = [("routes", route, *key) for key in edited_keys]
    for key in sorted(old_values.keys() | new_values.keys()):
        is_requested = any(key[: len(prefix)] == prefix for prefix in prefixes)
        if not is_requested and old_values.get(key) != new_values.get(key):
            raise EditError(f"A YAML anchor shares this with {'.'.join(key)}; edit the file by hand")


def _apply_changes(file: Path, text: str, route: KeyPath, changes: Sequence[OptionChange]) -> str:
    if YamlText(file, text).get(()) is None:
        newline = "\r\n" if "\r\n" in text else "\n"
        text += f"{newline if text.strip() and not text.endswith(newline) else ''}{{}}{newline}"
    document = YamlListText(file, text)
    for change in changes:
        key_path, value = (*route, *change.key), change.value
        if change.key == SECTIONS_KEY and isinstance(value, list):
            value = restore_sections(value, document.get(key_path) or [])
        if value is not None:
            _set_value(document, key_path, value)
        elif document.get(key_path) is not None:
            document = _remove_value(document, key_path, min_depth=len(route))
    return document.text


def _set_value(document: YamlListText, key_path: KeyPath, value: OptionValue) -> None:
    depth = document.get_depth(key_path)
    current_value, nested = document.get(key_path[:depth]), _nest_value(key_path[depth:], value)
    if depth < len(key_path) and current_value is not None:
        document.add_entry(key_path[: depth + 1], _nest_value(key_path[depth + 1 :], value))
    elif isinstance(current_value, list) and not document.get_source(key_path).startswith("["):
        items = value if isinstance(value, list) else [value]
        if items or not document.is_shared(key_path):
            document.replace_items(key_path, items)
        else:
            document.remove_entry(key_path)
            _set_value(document, key_path, [])
    elif depth < len(key_path) and document.is_empty_block_value(key_path[:depth]):
        document.fill_empty_value(key_path[:depth], nested)
    else:
        # A quoted value remains quoted, so that a JSON file remains valid.
        is_unquoted = not set(document.get_source(key_path[:depth])) & set(
            "\"'"
        ) and not document.text.startswith("{")
        if isinstance(current_value, list) and isinstance(value, list):
            document.replace_flow_list(key_path, value, lambda item: _format_value(item, is_unquoted))
        else:
            document.replace_source(key_path[:depth], _format_value(nested, is_unquoted))


def _nest_value(keys: KeyPath, value: object) -> object:
    return {keys[0]: _nest_value(keys[1:], value)} if keys else value


def _format_value(value: object, is_unquoted: bool) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_format_value(item, is_unquoted) for item in value)}]"
    if is_unquoted and isinstance(value, str) and _PLAIN_SCALAR.fullmatch(value):
        return value
    return format_json(value)


def _remove_value(document: YamlListText, key_path: KeyPath, min_depth: int) -> YamlListText:
    """Also removes the parents that become empty, unless that would delete a comment."""
    if document.get_source(key_path).startswith("- ") and not document.is_shared(key_path):
        document.replace_items(key_path, [])  # This removes the items' comments too.
    document.remove_entry(key_path)
    if document.get(key_path) is not None:
        raise EditError(f"{'.'.join(key_path)} comes from a YAML anchor; edit the file by hand")
    while len(key_path := key_path[:-1]) > min_depth and document.get(key_path) == {}:
        pruned = YamlListText(document.path, document.text)
        pruned.remove_entry(key_path)
        if pruned.text.count("#") < document.text.count("#"):
            break
        document = pruned
    return document


def _check_writable(file: Path, old_text: str | None) -> None:
    if is_read_only(file):
        raise EditError(make_reason("settings.read_only", "{file} is read-only", file=str(file)))
    if files.read_text(file) != old_text:
        raise EditError(_FILE_MODIFIED)


def _save_file(file: Path, old_text: str | None, new_text: str) -> None:
    _check_writable(file, old_text)
    try:
        _replace_file(file, new_text)
    except OSError as error:
        # A bind-mounted file, or a file in a read-only directory, can be written but not replaced.
        if old_text is None or error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        try:
            _overwrite_file(file, new_text)
        except OSError:
            _overwrite_file(file, old_text)
            raise


def _replace_file(file: Path, text: str) -> None:
    old_stat = file.stat() if file.exists() else None
    files.write_text(file, text)
    # If Gearbox runs as root, as in a container, the replacement would otherwise belong to root.
    if old_stat and old_stat.st_uid != file.stat().st_uid:
        with suppress(PermissionError):
            os.chown(file, old_stat.st_uid, old_stat.st_gid)


def _overwrite_file(file: Path, text: str) -> None:
    with file.open(
        "r+b"
    ) as stream:  # Truncating after the write means that a reader never sees an empty file.
        stream.write(text.encode())
        stream.truncate()
