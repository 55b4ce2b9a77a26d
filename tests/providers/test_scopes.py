"""Only a known statement about the model, with no added clause, is a model fact."""

import pytest

from proxy.providers.errors import ProviderError
from proxy.providers.scopes import is_model_fact

MODEL_FACTS = [
    "Unsupported value: 'minimal' is not supported with the 'gpt-5.5' model. Supported values are: 'low'",
    "reasoning_effort must be one of: low, medium, high",
    "max_tokens: 256000 > 64000, which is the maximum allowed number of output tokens for claude-haiku-4-5",
    "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    "registry.ollama.ai/library/gemma3:latest does not support tools",
    "This model does not support image",
    "Unrecognized request argument supplied: stream_options",
    "Unsupported parameter: 'max_tokens' is not supported with this model.",
]
CLAUSES = [
    "{} for your tier",
    "{} with logprobs",
    "{}. Upgrade your plan.",
    "In batch mode, {}",
    "{} (free-tier)",
]


@pytest.mark.parametrize("message", MODEL_FACTS)
def test_known_wording_is_model_fact(message):
    assert is_model_fact(ProviderError("invalid", message))


@pytest.mark.parametrize("clause", CLAUSES)
@pytest.mark.parametrize("message", MODEL_FACTS)
def test_added_clause_prevents_sharing(message, clause):
    assert not is_model_fact(ProviderError("invalid", clause.format(message)))


@pytest.mark.parametrize("subject", ["tier-1", "org-a1b2", "your account", "this key"])
def test_account_is_not_taken_for_model_name(subject):
    assert not is_model_fact(ProviderError("tools", f"{subject} does not support tools"))
