"""Writes the list of public members in docs/writing-a-stage.md. Members that are not listed are internal."""

import inspect
import re
from pathlib import Path

from proxy import pipeline
from proxy.pipeline import Exchange, Services, Session, Stage, View

PAGE = Path(__file__).parents[1] / "docs" / "writing-a-stage.md"
COMMAND = "uv run python scripts/stage_reference.py"

PUBLIC_MEMBERS: dict[type, str] = {
    Stage: "key per_target settings health get_session_fields handle_upload",
    Exchange: "view session route target services origin pin_key first_sight applied aside effort "
    "round_usage setting update_settings task instruct withdraw note edit offer is_tool_available "
    "can_divert divert can_move_session move_session on_reply dry_run answer reject",
    View: "purpose client model effort streamed is_coding_agent system_prompt tools images opening "
    "newest_step humans text steps",
    Session: "id shelf",
    Services: "data_dir images shared call_route",
}


def generate_page() -> str:
    """Returns the expected content of docs/writing-a-stage.md."""
    rows = ["| Type | Members |", "|---|---|"]
    for owner, names in PUBLIC_MEMBERS.items():
        members = ", ".join(f"`{_format_member(owner, name)}`" for name in names.split())
        rows.append(f"| `{owner.__name__}` | {members} |")
    exports = ", ".join(f"`{name}`" for name in pipeline.__all__)
    text = f"\n{'\n'.join(rows)}\n\n`proxy.pipeline` exports {exports}.\n\n"
    page = PAGE.read_text(encoding="utf-8")
    return re.sub(r"(?s)(?<=<!-- generated: members -->\n).*?(?=<!-- end -->)", lambda _: text, page)


def _format_member(owner: type, name: str) -> str:
    """Returns `name`, with its parameters if it is a method."""
    if not inspect.isfunction(member := getattr(owner, name, None)):
        return name
    _, *parameters = inspect.signature(member).parameters.values()
    untyped_parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return f"{name}{inspect.Signature(untyped_parameters)}"


if __name__ == "__main__":
    PAGE.write_text(generate_page(), encoding="utf-8", newline="\n")
