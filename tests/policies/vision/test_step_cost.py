"""A step makes no function call for an attachment of an earlier step."""

import cProfile
import pstats

import pytest

from policies.vision.ocr import OcrClient
from proxy.protocols.call_ids import CallIds
from tests.policies.vision.test_documents import make_document
from tests.support.provider import assert_prefix_preserved


def make_attachment(kind, index):
    data = f"file {index}".encode()
    return data if kind == "image" else make_document("messages", b"%PDF-" + data)


async def count_step_calls(client, *parts):
    """Counts the calls that Gearbox's own functions receive or make."""
    with cProfile.Profile() as profile:
        await client.send_message("Next", *parts)
    return sum(
        counts[0]
        for callee, (*_, callers) in pstats.Stats(profile).stats.items()
        for caller, counts in callers.items()
        if any(package in callee[0] + caller[0] for package in ("/proxy/", "/policies/"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("upstream", ["messages", "chat"])
@pytest.mark.parametrize("kind", ["image", "document"])
async def test_call_count_is_independent_of_old_attachments(gearbox, provider, monkeypatch, kind, upstream):
    async def read_fake_text(self, source):
        return "Text"

    monkeypatch.setattr(OcrClient, "read_pdf_text", read_fake_text)
    monkeypatch.setattr(OcrClient, "read_text", read_fake_text)
    await gearbox.start(upstream={"protocols": [upstream]}, vision={"mode": "text-only"})
    call_counts = []
    for attachment_count in (2, 150):
        client = gearbox.create_client("messages", session=f"s{attachment_count}", stream=False)
        for index in range(attachment_count):
            client.add_message(f"File {attachment_count}", make_attachment(kind, index))
            client.history.append({"role": "assistant", "content": "Seen."})
        for _ in range(5):
            await client.send_message("Next")
        plain_count = await count_step_calls(client)
        call_counts.append((plain_count, await count_step_calls(client, make_attachment("document", -1))))
        assert_prefix_preserved(provider.requests[-7:])
    for short_count, long_count in zip(*call_counts, strict=True):
        assert long_count - short_count < 100


def test_branches_of_call_ids_are_independent():
    original = CallIds()
    for original.step_index, call_id in enumerate("abc"):
        original.assign_id(call_id, False)
    branch = original.copy_before(1)
    branch.step_index = 1
    assert [branch.assign_id(call_id, False) for call_id in "xc"] == ["x", "c"]
    assert [call_id in original for call_id in "abcx"] == [True, True, True, False]
    assert [call_id in branch for call_id in "abcx"] == [True, False, True, True]
