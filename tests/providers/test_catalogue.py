from pathlib import Path

import deepseek_recipe as recipe
import pytest

from proxy.messages.effort import EFFORT_LEVELS
from proxy.protocols.effort import load_dialects, write_effort
from proxy.providers.catalogue import GENERIC, Model, load_providers

GENERIC_DIALECTS = {"messages": "messages", "chat": "chat", "responses": "responses"}


def get_model(provider, name):
    return load_providers()[provider].get_model(name)


@pytest.mark.parametrize(
    ("provider", "name", "images", "efforts"),
    [
        ("deepseek", "deepseek-flash", True, "off low high max"),
        ("deepseek", "deepseek-v4-flash", True, "off low high max"),
        ("deepseek", "deepseek-v4-pro", False, "off low high max"),
        ("deepseek", "claude-opus-5", False, "off low high max"),
        ("openai", "gpt-4.1-mini", True, ""),
        ("openai", "gpt-5.1", True, "off low medium high"),
        ("openai", "gpt-5.5-pro", True, "medium high xhigh"),
        ("openai", "gpt-6-sol", True, "off low medium high xhigh max"),
        ("openai", "gpt-6.1-sol", True, "low medium high xhigh max"),
        ("anthropic", "claude-sonnet-4-6", True, "off low medium high max"),
        ("anthropic", "claude-opus-5", True, "off low medium high xhigh max"),
        ("anthropic", "claude-opus-5-5", True, "low medium high xhigh max"),
        ("zai", "glm-5.3", False, "low high max"),
        ("zai-cn", "GLM-5.3-Flash", True, "low high max"),
        ("dashscope", "qwen3.8-max", True, "off low medium xhigh"),
        ("kimi-coding", "k3", True, "low high max"),
        ("minimax", "MiniMax-M2.7", False, ""),
        ("minimax", "MiniMax-M3", True, "off high"),
        ("gemini", "gemini-2.5-pro", True, "low medium high"),
        ("vllm", "deepseek-ai/DeepSeek-V4.1-Flash", None, "off low high xhigh max"),
    ],
)
def test_listed_models(provider, name, images, efforts):
    model = get_model(provider, name)
    assert (model.images, model.efforts) == (images, tuple(efforts.split()))


def test_unlisted_model_has_only_provider_dialects():
    assert GENERIC.get_model("anything") == Model(dialects=GENERIC_DIALECTS)
    assert get_model("openrouter", "a/b") == Model(dialects=GENERIC_DIALECTS | {"chat": "openrouter"})


def test_later_glob_overrides_earlier_glob():
    haiku = get_model("anthropic", "claude-haiku-4-5-20251001")
    assert haiku.dialects == GENERIC_DIALECTS | {"messages": "anthropic-budget"}
    assert (haiku.max_output, haiku.price.output) == (64000, 5)


def test_alias_is_removed_with_its_level():
    assert get_model("openai", "gpt-6-sol").aliases == {"none": "off"}
    assert get_model("openai", "gpt-6-astra").aliases == {}


def test_only_newer_models_bind_thinking_or_narrow_protocols():
    names = ["fable-5", "fable-5-1", "opus-4-5", "opus-5", "opus-5-5", "haiku-5-5"]
    binding_models = [name for name in names if get_model("anthropic", f"claude-{name}").binds_thinking]
    assert binding_models == ["fable-5-1", "opus-5-5", "haiku-5-5"]
    assert get_model("openai", "gpt-5.1").protocols is None
    assert get_model("openai", "gpt-5.6-luna").protocols == ("responses",)


def test_variant_has_own_name_and_urls():
    base, variant = load_providers()["minimax"], load_providers()["minimax-cn"]
    assert (variant.name, variant.quirks, variant.models) == ("minimax-cn", base.quirks, base.models)
    assert list(variant.urls) == ["messages", "chat"]
    assert all("minimaxi.com" in url for url in variant.urls.values())


@pytest.mark.parametrize("name", load_providers())
def test_entry_is_consistent_and_documented(name):
    provider = load_providers()[name]
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs/providers.md").read_text(encoding="utf-8")
    assert provider.urls
    assert not any(url.endswith("/") for url in provider.urls.values())
    for globs, entry in provider.models.items():
        assert globs == globs.lower()
        assert set(entry.dialects.values()) <= load_dialects().keys()
        assert set(entry.protocols or ()) <= provider.urls.keys()
        assert list(entry.efforts or ()) == sorted(entry.efforts or (), key=EFFORT_LEVELS.index)
        assert entry.price is None


HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("protocol", "request_type", "body"),
    [
        ("messages", recipe.MessagesRequest, {"messages": HELLO, "max_tokens": 256000}),
        ("chat", recipe.ChatCompletionRequest, {"messages": HELLO}),
        ("responses", recipe.ResponsesRequest, {"input": HELLO}),
    ],
)
@pytest.mark.parametrize(
    ("name", "recipe_name", "encoding"),
    [
        ("deepseek-flash", "DeepSeek-V4.1-Flash", recipe.DeepseekV41Encoding),
        ("deepseek-v4-pro", "DeepSeek-V4-Pro", recipe.DeepseekV4Encoding),
    ],
)
def test_efforts_match_deepseek_library(protocol, request_type, body, name, recipe_name, encoding):
    model = get_model("deepseek", name)

    def render_prompt(fields):
        request = request_type({"model": recipe_name} | body | fields).convert(recipe.ConversionOptions())
        return encoding().render_conversation(request.conversation).prompt

    def encode_effort(level, dialect):
        fields = {}
        write_effort(fields, level, dialect)
        return fields

    prompts = {
        level: render_prompt(encode_effort(level, model.dialects[protocol])) for level in model.efforts
    }
    assert len(set(prompts.values())) == len(model.efforts)
    assert prompts["off"].endswith("</think>")
    assert {level: render_prompt(encode_effort(level, protocol)) for level in model.efforts} == prompts
    for word, level in model.aliases.items():
        fields = {
            "messages": {"output_config": {"effort": word}},
            "chat": {"reasoning_effort": word},
            "responses": {"reasoning": {"effort": word}},
        }
        assert render_prompt(fields[protocol]) == prompts[level]
