"""Resolves an arm's upstream, model and effort by running its stages on a request that is never sent."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gearbox_app.diagnostics.dry_run import run_dry_run
from gearbox_app.trials.agent import MAX_OUTPUT_TOKENS
from gearbox_app.trials.arms import Arm
from gearbox_app.trials.instance import DEFAULT_ROUTE, write_config
from gearbox_app.trials.trial_config import TrialConfig
from policies.learned.binding import Binding
from proxy.gateway.live_config import LiveConfig
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.exact_json import encode_json


def build_request_body(trial_config: TrialConfig, system: str, text: str) -> bytes:
    """Returns a Messages request body with one user message, in the form that DSH sends."""
    thinking = {"thinking": {"type": "enabled"}, "output_config": {"effort": trial_config.effort}}
    return encode_json(
        {"model": trial_config.client_model, "stream": True, "max_tokens": MAX_OUTPUT_TOKENS}
        | ({"thinking": {"type": "disabled"}} if trial_config.effort == "off" else thinking)
        | {"system": system, "messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}
    )


async def resolve_binding(trial_config: TrialConfig, name: str, arm: Arm) -> Binding:
    with TemporaryDirectory(prefix="gearbox-trial-") as directory:
        config = LiveConfig(write_config(trial_config, {name: arm}, Path(directory))[0])
    body = build_request_body(trial_config, "You are an agent.", "Hello.")
    report = await run_dry_run(config, DEFAULT_ROUTE, PROTOCOLS["messages"], body)
    return Binding(
        config.routes[report.record.route].upstream.url, report.record.model or "", report.effort or ""
    )
