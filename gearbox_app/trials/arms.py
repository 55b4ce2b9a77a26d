"""Parses arm names: `max`, `intent=direct`, or several levers joined as in `fast+plans=on`."""

from msgspec import Struct

from gearbox_app.trials import TrialError
from policies.learned.binding import Binding
from proxy.config.errors import suggest_name

DSH_EFFORTS = ("off", "low", "high", "max")

# Maps each lever, which is a stage key, to the stage option that the lever sets.
LEVER_OPTIONS = {
    "gear": "default",
    "effort": "default",
    "intent": "strategy",
    "plans": "mode",
    "learned": "mode",
    "loops": "mode",
}
# These levers select the routes of an arm. `TrialConfig` applies them.
ROUTING_LEVERS = ("route", "rules", "escalate")
_LEVERS = [*LEVER_OPTIONS, *ROUTING_LEVERS]


class Arm(Struct, frozen=True):
    levers: dict[str, str] = {}
    """Lever values, which override the route's options."""
    instructions: list[tuple[Binding, str]] = []
    """The active learned instructions, each with its binding."""


def parse_arms(text: str) -> dict[str, dict[str, str]]:
    """Returns the lever values of each comma-separated arm in `text`, keyed by arm name."""
    names = ["".join(name.lower().split()) for name in text.split(",") if name.strip()]
    arms = {name: _parse_levers(name) for name in names}
    if len(arms) < len(names):
        raise TrialError(f"--arms names an arm twice: {text}")
    if len(arms) < 2:
        raise TrialError("--arms needs at least two arms, such as off,max")
    return arms


def _parse_levers(name: str) -> dict[str, str]:
    levers: dict[str, str] = {}
    for lever, value in map(_parse_lever, name.split("+")):
        if lever in levers:
            raise TrialError(f"--arms: {name} sets the lever {lever!r} twice")
        levers[lever] = value
    return levers


def _parse_lever(text: str) -> tuple[str, str]:
    lever, _, value = text.rpartition("=")
    if not lever and value in _LEVERS:
        raise TrialError(f"--arms: {value} needs a value, as in plans=on, learned=off or intent=direct")
    if (lever := lever or "gear") not in _LEVERS:
        raise TrialError(f"--arms: unknown lever {lever!r}; {suggest_name(lever, _LEVERS)}")
    if lever == "rules" and value not in ("on", "off"):
        raise TrialError(f"--arms: rules must be on or off, not {value!r}")
    return lever, value
