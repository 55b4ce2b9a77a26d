"""Azure OpenAI's URL layouts and key header."""

import re
from urllib.parse import quote

from yarl import URL

from proxy.messages.quirks import ProtocolName

VERSION_PARAMETER = "api-version"

_HOST = re.compile(r".+\.(?:openai|cognitiveservices|services\.ai|api\.cognitive)\.(?:azure|microsoft)\.\w+")
_DEPLOYMENT_SUFFIX = re.compile(r"(?<=/openai)/deployments/[^/]+$")
_RESOURCE_PATHS = ("/responses", "/models", "/files", "/batches", "/deployments/")
"""These endpoints belong to the resource, not to a deployment."""


def is_azure_url(url: URL) -> bool:
    """Claude on Azure, under `/anthropic`, follows Anthropic's conventions instead."""
    is_azure = _HOST.fullmatch(url.host or "") or _DEPLOYMENT_SUFFIX.search(url.path)
    return bool(is_azure) and "anthropic" not in url.parts


def list_protocols(base_url: str) -> tuple[ProtocolName, ...]:
    return ("chat",) if _DEPLOYMENT_SUFFIX.search(base_url) else ("chat", "responses")


def join_path(base_url: str, path: str, model_name: str) -> str:
    """`base_url` is a resource's origin, or ends in `/openai`, `/openai/v1` or a deployment."""
    if path.startswith("/openai/"):  # An Azure client sends the complete path.
        root, separator, suffix = base_url.rpartition("/openai")
        if deployment := _DEPLOYMENT_SUFFIX.search(base_url):
            path = re.sub("^/openai/deployments/[^/]+", lambda _: f"/openai{deployment[0]}", path)
        return (root if separator and root != "https:/" and suffix[:1] in ("", "/") else base_url) + path
    if not URL(base_url).path.strip("/"):
        return f"{base_url}/openai{'' if path.startswith('/deployments/') else '/v1'}{path}"
    if path.startswith(_RESOURCE_PATHS):
        return _DEPLOYMENT_SUFFIX.sub("", base_url) + path
    if base_url.endswith("/openai") and model_name:
        return f"{base_url}/deployments/{quote(model_name, safe='')}{path}"
    return base_url + path


def build_auth_headers(api_key: str) -> dict[str, str]:
    """Microsoft Entra tokens are JWTs, which Azure accepts only as bearer tokens."""
    return {"authorization": f"Bearer {api_key}"} if api_key.startswith("eyJ") else {"api-key": api_key}
