"""Real Codex shows the cause of an error in a translated stream."""

import pytest

from tests.protocols.replies import make_chunk
from tests.protocols.test_translated_turns import make_stream_reply
from tests.support.real_clients import Codex


@pytest.mark.codex
async def test_codex_prints_cause_of_stream_error(gearbox, provider, tmp_path):
    await gearbox.start(upstream={"protocols": ["chat"]})
    error = {"error": {"code": "invalid_prompt", "message": "The model crashed"}}
    provider.default = make_stream_reply([make_chunk(content="Hal"), error])
    result = await Codex(tmp_path, gearbox.url).run("Hi")
    assert result.returncode != 0
    assert "The model crashed" in result.stderr
