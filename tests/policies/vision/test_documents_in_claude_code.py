import json

import pytest

from tests.support.openai import FakeChatServer, FakeOpenAI
from tests.support.pdf import make_pdf
from tests.support.real_clients import ClaudeCode
from tests.support.replies import make_tool_call

pytestmark = [pytest.mark.claude, pytest.mark.slow]


@pytest.mark.parametrize(
    ("server_type", "upstream", "expected_text"),
    [
        (FakeChatServer, {"provider": "vllm", "protocols": ["chat"]}, "Revenue was 42"),
        (FakeOpenAI, {"provider": "openai", "protocols": ["responses"], "model": "gpt-5.5"}, "base64,JVBERi"),
        (FakeOpenAI, {"provider": None, "protocols": ["responses"], "model": "gpt-5.5"}, "Revenue was 42"),
    ],
    ids=["text-on-chat", "file-on-responses", "text-on-responses"],
)
async def test_claude_code_reads_pdf_continues_and_compacts(
    gearbox, provider, tmp_path, server_type, upstream, expected_text
):
    server = server_type(provider)
    await gearbox.start(upstream=upstream)
    client = ClaudeCode(tmp_path, gearbox.url)
    path = client.workspace / "report.pdf"
    path.write_bytes(make_pdf("Revenue was 42"))

    server.add_replies(make_tool_call("Read", file_path=str(path)), "I have read it.")
    assert "I have read it." in (await client.run("Read report.pdf")).stdout
    read_request = server.accepted[-1]
    assert expected_text in read_request.text

    await gearbox.restart()
    server.add_replies("It says 42.")
    assert "It says 42." in (await client.run("--continue", "What does it say?")).stdout
    document_messages = [message for message in read_request.history if expected_text in json.dumps(message)]
    assert document_messages[0] in server.accepted[-1].history

    server.add_replies("<summary>The report was summarized.</summary>", "Still here.")
    await client.run("--continue", "/compact")
    assert "Still here." in (await client.run("--continue", "Go on")).stdout
    assert "The report was summarized." in server.accepted[-1].text
    assert server.rejections == []
