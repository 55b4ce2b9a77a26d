"""The text with which a real client wraps an attachment is not classified as the task."""

import pytest

from tests.support.images import make_screenshot
from tests.support.real_clients import Codex, OpenCode

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("client_type", "option", "file_name"),
    [
        pytest.param(Codex, "-i", "error.png", marks=pytest.mark.codex),
        pytest.param(OpenCode, "-f", "notes.txt", marks=pytest.mark.opencode),
    ],
)
async def test_task_beside_attachment_is_classified(gearbox, tmp_path, client_type, option, file_name):
    await gearbox.start(upstream={"provider": None}, vision={"mode": "off"})
    client = client_type(tmp_path, gearbox.url)
    (client.workspace / "error.png").write_bytes(make_screenshot("Error"))
    (client.workspace / "notes.txt").write_text("Create a new game.\n")
    await client.run("Fix the failing test", option, file_name)
    assert [session["intent"] for session in await gearbox.get("sessions")] == ["inspect-first"]
