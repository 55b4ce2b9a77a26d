"""Learned overrides: corrections to a model's capabilities, derived from provider rejections."""

import time
from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from proxy.messages.effort import EffortLevel
from proxy.messages.quirks import ForcedTool, Quirks
from proxy.providers.catalogue import Model
from proxy.storage.store import Store
from proxy.utils.errors import StoreError

OVERRIDE_TTL_SECONDS = 7 * 24 * 3600

_REPLACEMENT_QUIRKS: dict[str, dict[str, object]] = {
    "max_tokens": {"max_tokens_field": "max_completion_tokens"},
    "stream_options": {"stream_options": False},
    "reasoning_content": {"reasoning_field": ""},
}


class CapabilityOverrides(Struct, frozen=True, omit_defaults=True):
    """The JSON keys are stored, and are part of the health API."""

    baseline: str = field(default="", name="basis")
    """The model's configured capabilities. The overrides are discarded when these change."""
    expires: float = 0
    efforts: tuple[EffortLevel, ...] | None = None
    rejected_efforts: tuple[str, ...] = field(default=(), name="refused_efforts")
    """The levels that stages chose and, with the prefix `client:`, the values that the client sent."""
    dialect: str | None = None
    text_only: bool = False
    no_documents: bool = False
    no_internal_tools: bool = field(default=False, name="no_own_tools")
    function_tools_only: bool = False
    no_developer_role: bool = False
    no_lone_surrogates: bool = False
    no_cache_markers: bool = False
    needs_reasoning: bool = False
    max_output: int | None = None
    rejected_fields: tuple[str, ...] = field(default=(), name="refused_fields")
    """The rejected fields that a translation wrote."""
    no_effort_with_chat_tools: bool = False
    foreign_thinking: tuple[int, int] | None = None
    """For one session: the length and last position hash of a history whose thinking cannot be verified."""
    rejected_images: tuple[str, ...] = ()
    """For one session: the digests of the images that are replaced by text."""
    rejected_documents: tuple[str, ...] = ()
    """For one session: the digests of the documents that are replaced by text."""
    output_fallback: tuple[int, int] | None = None
    """For one session: the smallest output limit known to be always rejected, and the one to send instead."""
    omitted_fields: tuple[str, ...] = ()
    """For one session, like the remaining fields: the optional fields that the provider rejected by name."""
    repairs_request: bool = False
    repairs_schemas: bool = False
    short_call_ids: bool = False
    needs_call_signatures: bool = False
    forced_tool: ForcedTool | None = None
    max_tools: int | None = None

    def get_active_fields(self) -> dict[str, object]:
        return {
            key: value
            for key, value in msgspec.to_builtins(self).items()
            if value and key not in ("basis", "expires")
        }

    def apply_to_model(self, model: Model, chat_tools: bool) -> Model:
        if self.no_effort_with_chat_tools and chat_tools:
            model = replace(model, efforts=("off",), aliases={})
        elif self.efforts is not None:
            model = replace(model, efforts=self.efforts, aliases={})
        if self.no_documents:
            model = replace(model, documents=False)
        if self.text_only:
            model = replace(model, images=False)
        return replace(model, max_output=self.max_output) if self.max_output else model

    def apply_to_quirks(self, quirks: Quirks) -> Quirks:
        if self.function_tools_only:
            quirks = replace(quirks, function_tools_only=True)
        repairs_request = self.repairs_request or self.short_call_ids or self.needs_call_signatures
        if repairs_request or self.repairs_schemas or self.omitted_fields or self.forced_tool:
            quirks = replace(
                quirks,
                repairs_request=repairs_request,
                repairs_schemas=self.repairs_schemas,
                parses_arguments=quirks.parses_arguments or self.repairs_request,
                short_call_ids=quirks.short_call_ids or self.short_call_ids,
                call_signatures=quirks.call_signatures or self.needs_call_signatures,
                omitted_fields=(*quirks.omitted_fields, *self.omitted_fields),
                forced_tool=self.forced_tool or quirks.forced_tool,
            )
        if self.max_tools:
            quirks = replace(quirks, max_tools=self.max_tools)
        if self.no_cache_markers:
            quirks = replace(quirks, cache_markers=False)
        if not (
            self.no_developer_role or self.no_lone_surrogates or self.needs_reasoning or self.rejected_fields
        ):
            return quirks
        return replace(
            quirks,
            developer_role=quirks.developer_role and not self.no_developer_role,
            lone_surrogates=quirks.lone_surrogates and not self.no_lone_surrogates,
            reasoning_required=quirks.reasoning_required or self.needs_reasoning,
            accepted_hints=tuple(name for name in quirks.accepted_hints if name not in self.rejected_fields),
            **{
                name: value
                for field_name in self.rejected_fields
                for name, value in _REPLACEMENT_QUIRKS.get(field_name, {}).items()
            },
        )


class OverrideStore:
    """The learned overrides that are facts about a model, which every new session starts from."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._overrides_by_target: dict[str, CapabilityOverrides] = {}

    async def load(self) -> None:
        with suppress(StoreError):
            rows = await self._store.read(
                lambda database: database.execute("SELECT * FROM lessons").fetchall()
            )
            decoded = (
                (target_key, self._store.decode(data, CapabilityOverrides)) for target_key, data in rows
            )
            self._overrides_by_target = {
                target_key: overrides for target_key, overrides in decoded if overrides
            }

    def list_overrides(self) -> dict[str, CapabilityOverrides]:
        return {
            target_key: overrides
            for target_key, overrides in self._overrides_by_target.items()
            if time.time() < overrides.expires
        }

    def get_overrides(self, target_key: str, baseline: str) -> CapabilityOverrides:
        overrides = self._overrides_by_target.get(target_key)
        if overrides and overrides.baseline == baseline and time.time() < overrides.expires:
            return overrides
        return CapabilityOverrides(baseline)

    async def save_overrides(self, target_key: str, overrides: CapabilityOverrides) -> None:
        self._overrides_by_target[target_key] = overrides = replace(
            overrides, expires=time.time() + OVERRIDE_TTL_SECONDS
        )
        row = target_key, msgspec.json.encode(overrides)
        with suppress(StoreError):
            await self._store.write(
                lambda database: database.execute("REPLACE INTO lessons VALUES (?, ?)", row)
            )
