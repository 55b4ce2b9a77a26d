import pytest

from proxy.providers.multimodal import is_multimodal_family
from proxy.providers.upstream import Upstream

GATEWAY = Upstream(url="http://127.0.0.1:4000/v1")


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-5", "GPT-5-mini", "azure/gpt-4o-2024-05-13", "o3", "openai/o3:online", "o4-mini-high"),
        *("anthropic/claude-opus-4.6:beta", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        *("databricks-claude-3-7-sonnet", "google/gemini-2.5-pro", "Qwen/Qwen3-VL-8B-Instruct", "gemma3:27b"),
    ],
)
def test_family_is_recognized_on_gateway(name):
    assert is_multimodal_family(GATEWAY, name)


@pytest.mark.parametrize(
    "name",
    [
        *("o3-mini", "openai/o1-mini", "gpt-4", "openai/gpt-oss-120b", "gpt-4o-audio-preview", "claude-2.1"),
        *("gpt-5.3-codex-spark", "deepseek/deepseek-v4-pro", "qwen/qwen3-coder", "gemma3:1b", "macro3", ""),
    ],
)
def test_text_only_model_is_not_recognized(name):
    assert not is_multimodal_family(GATEWAY, name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"provider": "openrouter"}, True),
        ({"provider": "zai"}, False),
        ({"provider": "ollama"}, False),
        ({"url": "https://api.deepseek.com/anthropic/v1"}, False),
    ],
)
def test_claude_name_is_not_trusted_where_it_is_an_alias(options, expected):
    assert is_multimodal_family(Upstream(**options), "claude-sonnet-4-5") is expected
