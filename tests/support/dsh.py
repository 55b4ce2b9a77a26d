"""Runs real DeepSeek Harness through its SDK, with all of its base URLs on loopback."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

from deepseek_harness import DeepSeekHarness

from tests.support.client import API_KEY

APIS = {
    "built-in": "messages",
    "openai-completions": "chat",
    "openai-responses": "responses",
    "anthropic-messages": "messages",
}
"""DSH's built-in provider and its three custom-provider APIs, with the protocol that each uses."""


class DshSession:
    def __init__(self, harness, workspace):
        self.harness, self.workspace = harness, workspace
        self.session = harness.start_session()

    async def run(self, *parts):
        """Runs one turn. Each of `parts` is a text (`str`) or a PNG image (`bytes`)."""
        blocks = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "data": base64.b64encode(part).decode(), "mimeType": "image/png"}
            for part in parts
        ]
        return await asyncio.to_thread(self.session.run, blocks)


def build_environment(directory, url):
    return {
        "DSH_HOME": str(directory / "dsh-home"),
        "DSH_TELEMETRY_DISABLED": "1",
        "DEEPSEEK_API_KEY": API_KEY,
        "DEEPSEEK_BASE_URL": url,
        "DEEPSEEK_SEARCH_BASE_URL": f"{url}/search/v1",
    }


@asynccontextmanager
async def start_dsh(directory, url, api="built-in", model="deepseek-flash", env=None, profile="sdk"):
    """Yields a `DshSession`. Like `gearbox connect dsh`, it declares that `model` accepts images."""
    workspace, patch_file = directory / "workspace", directory / "patch.yml"
    workspace.mkdir(exist_ok=True)
    if api == "built-in":
        patch_entry = {
            "id": "llm-deepseek",
            "config": {"models": [{"id": model, "inputModalities": ["text", "image"]}]},
        }
    else:
        efforts = {"off": None, "low": "low", "high": "high", "max": "max"}
        custom_provider = {
            "api": api,
            "baseURL": url if api == "anthropic-messages" else f"{url}/v1",
            "apiKeyEnv": "DEEPSEEK_API_KEY",
            "models": [{"id": model, "input": ["text", "image"], "reasoningEfforts": efforts}],
        }
        patch_entry = {"id": "llm-pi-ai", "config": {"providers": {"custom": custom_provider}}}
    # Keep deepseek-flash's built-in entry, because it appends new system prompts to the history.
    patch_file.write_text(json.dumps([] if (api, model) == ("built-in", "deepseek-flash") else [patch_entry]))
    harness = DeepSeekHarness(
        provider="deepseek-official" if api == "built-in" else "custom",
        model=model,
        reasoning_effort="high",
        profile=profile,
        cwd=str(workspace),
        dsh_home=str(directory / "dsh-home"),
        patches=(str(patch_file),),
        env=build_environment(directory, url) | (env or {}),
        initialize_timeout_seconds=120,
    )
    try:
        yield await asyncio.to_thread(DshSession, harness, workspace)
    finally:
        await asyncio.to_thread(harness.close)
