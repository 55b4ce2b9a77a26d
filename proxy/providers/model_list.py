"""Reads model capabilities from the `/models` reply of OpenRouter, vLLM, SGLang, llama.cpp or Ollama."""

import math
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from proxy.messages.effort import EFFORT_LEVELS, LEVEL_WORDS, EffortLevel
from proxy.providers.catalogue import Model
from proxy.providers.prices import Price
from proxy.utils.errors import MALFORMED_JSON_ERRORS
from proxy.utils.exact_json import Json


class _Listing(msgspec.Struct):
    data: list[object]


def parse_model_list(body: bytes) -> dict[str, Model]:
    """Returns the models by ID, without malformed entries. Raises `ValueError` if `body` is not a list."""
    models = {}
    for entry in msgspec.json.decode(body, type=_Listing).data:
        with suppress(*MALFORMED_JSON_ERRORS):
            if isinstance(entry, dict) and isinstance(entry["id"], str):
                models[entry["id"]] = _parse_model(entry)
    return models


def fill_unknown_fields(model: Model, listed_model: Model) -> Model:
    """The route's config and the catalogue, from which `model` comes, take precedence over the list."""
    if model.efforts is None:
        model = replace(model, efforts=listed_model.efforts, aliases=listed_model.aliases)
    return replace(
        model,
        images=listed_model.images if model.images is None else model.images,
        context_window=model.context_window or listed_model.context_window,
        price=model.price or listed_model.price,
    )


def _parse_model(entry: Json) -> Model:
    # llama.cpp's `n_ctx_train` is not used, since the server may run with a smaller window.
    window = (
        entry.get("context_length") or entry.get("max_model_len") or (entry.get("meta") or {}).get("n_ctx")
    )
    modalities = (entry.get("architecture") or {}).get("input_modalities")
    efforts = _parse_efforts(entry.get("reasoning") or {})
    return Model(
        context_window=window if type(window) is int and window > 0 else None,
        images="image" in modalities if modalities else None,
        efforts=efforts,
        aliases={"none": "off"} if efforts and "off" in efforts else {},
        price=_parse_price(entry.get("pricing") or {}),
    )


def _parse_efforts(reasoning: Json) -> tuple[EffortLevel, ...] | None:
    levels = {LEVEL_WORDS[word] for word in reasoning.get("supported_efforts") or () if word in LEVEL_WORDS}
    if levels and not reasoning.get("mandatory"):
        levels.add("off")
    return tuple(level for level in EFFORT_LEVELS if level in levels) or None


def _parse_price(pricing: Json) -> Price | None:
    """OpenRouter lists dollars per token, and -1 for a price that depends on the model that it selects."""
    if "prompt" not in pricing or "completion" not in pricing:
        return None
    names = "prompt", "input_cache_read", "completion", "input_cache_write"
    rates = [round(float(pricing[name if name in pricing else "prompt"]) * 1e6, 9) for name in names]
    if not all(0 <= rate < math.inf for rate in rates):
        return None
    return Price(input=rates[0], cached=rates[1], output=rates[2], cache_write=rates[3])
