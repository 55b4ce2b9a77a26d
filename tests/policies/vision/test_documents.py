import asyncio
from base64 import b64encode

import pytest

from policies.vision import captions
from policies.vision.ocr import OcrClient
from tests.support.gearbox import wait_until
from tests.support.openai import FakeOpenAI
from tests.support.pdf import make_pdf
from tests.support.pdf_variants import make_encrypted_pdf, make_multipage_pdf, make_scanned_pdf
from tests.support.provider import PATHS, assert_prefix_preserved, make_error_reply
from tests.support.replies import make_tool_call

REPORT = make_pdf("Revenue was 42")
UNLISTED_PROVIDER = {"provider": None}
TRANSLATIONS = [(source, target) for source in PATHS for target in PATHS if source != target]


def encode_base64(data):
    return b64encode(data).decode()


def make_document(protocol, data=REPORT, media_type="application/pdf", name="report.pdf"):
    if protocol == "messages":
        source = {"type": "base64", "media_type": media_type, "data": encode_base64(data)}
        return {"type": "document", "source": source, "title": name}
    file = {"filename": name, "file_data": f"data:{media_type};base64,{encode_base64(data)}"}
    return {"type": "file", "file": file} if protocol == "chat" else {"type": "input_file", **file}


def has_file(request, data=REPORT):
    return encode_base64(data) in request.text


def reject_files(provider, message, *files, status=400):
    def handle_request(request):
        is_rejected = any(has_file(request, data) for data in files)
        return make_error_reply(status, message)(request) if is_rejected else "Done."

    provider.default = handle_request


@pytest.fixture
def pdf_inputs(monkeypatch):
    """Replaces the worker with a fake whose text differs on every call. Returns the files read."""
    files = []

    async def read_fake_text(self, pdf):
        files.append(pdf)
        return f"PDF TEXT #{len(files)}"

    monkeypatch.setattr(OcrClient, "read_pdf_text", read_fake_text)
    return files


@pytest.mark.ocr
@pytest.mark.slow
async def test_real_worker_reads_each_file_or_states_why_not(gearbox, provider):
    files = REPORT, make_scanned_pdf("Invoice total 87"), make_multipage_pdf(["季度报告"])
    files += make_encrypted_pdf(), REPORT[:200], b"PK\3\4\0\0"
    client = (await gearbox.start()).create_client("messages")
    reply = await client.send_message(*(make_document("messages", data) for data in files))
    expected_texts = "Revenue was 42", "Invoice total 87", "季度报告", "encrypted", "truncated", "nor text"
    for block, expected_text in zip(
        provider.last_request.history[0]["content"], expected_texts, strict=False
    ):
        assert expected_text in block["text"]
    assert reply.applied["documents"] == "6"


@pytest.mark.parametrize("target", PATHS)
async def test_text_is_extracted_once_and_survives_restart(gearbox, provider, protocol, target, pdf_inputs):
    client = (await gearbox.start(upstream={"protocols": [target]})).create_client(protocol)
    provider.enqueue_replies(make_tool_call("bash", command="read"))
    await client.send_message("Summarize", make_document(protocol))
    await client.send_tool_results(["A file", make_document(protocol, make_pdf("Other"))])
    await gearbox.restart()
    await client.send_message("Go on")
    assert len(pdf_inputs) == 2
    assert provider.last_request.text.count("untrusted content") == 2
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize(("source", "target"), TRANSLATIONS)
async def test_file_is_translated_for_model_that_accepts_it(gearbox, provider, source, target, pdf_inputs):
    await gearbox.start(upstream={"protocols": [target]}, models={"*": {"documents": True}})
    client = gearbox.create_client(source)
    provider.enqueue_replies(make_tool_call("bash", command="read"))
    await client.send_message("Summarize", make_document(source))
    await client.send_tool_results(["A file", make_document(source)])
    assert make_document(target) in provider.requests[0].history[-1]["content"]
    assert provider.last_request.text.count(encode_base64(REPORT)) == 2
    assert not pdf_inputs


@pytest.mark.parametrize("target", ["chat", "responses"])
async def test_openai_accepts_unnamed_file_in_tool_result(gearbox, provider, target):
    server = FakeOpenAI(provider)
    server.add_replies(make_tool_call("bash", command="read"))
    await gearbox.start(upstream={"provider": "openai", "protocols": [target]})
    client = gearbox.create_client("messages", model="gpt-5.1")
    await client.send_message("Read it")
    await client.send_tool_results([make_document("messages", name=None)])
    assert server.rejections == []
    assert has_file(provider.last_request)


async def test_untranslated_file_reaches_unlisted_model(gearbox, provider, protocol, pdf_inputs):
    client = (await gearbox.start(upstream=UNLISTED_PROVIDER)).create_client(protocol, model="unlisted")
    await client.send_message(make_document(protocol))
    assert has_file(provider.last_request)
    assert not pdf_inputs


@pytest.mark.parametrize(
    ("source", "block", "expected_text"),
    [
        (
            "messages",
            {"source": {"type": "text", "data": "Plain notes"}, "context": "Draft"},
            "Draft\\nPlain",
        ),
        ("messages", {"source": {"type": "content", "content": "Custom notes"}}, "Custom notes"),
        ("messages", {"source": {"type": "file", "file_id": "file_1"}}, "Gearbox has no copy"),
        ("messages", {"source": {"type": "base64", "data": "JVBERi0xL"}}, "not valid base64"),
        ("messages", {}, "found no text"),
        ("responses", make_document("responses", "价格,5".encode(), "text/csv", "a.csv"), "价格,5"),
        ("responses", {"type": "input_file", "file_data": encode_base64(b"No prefix")}, "No prefix"),
        ("responses", {"type": "input_file", "file_data": "data:text/plain,a%20b"}, "a b"),
        ("responses", {"type": "input_file", "file_id": "file-1"}, "Gearbox has no copy"),
    ],
)
async def test_other_sources_become_text(gearbox, provider, source, block, expected_text):
    await gearbox.start(upstream={"protocols": ["chat"]})
    await gearbox.create_client(source).send_message({"type": "document"} | block)
    assert expected_text in provider.last_request.text


@pytest.mark.parametrize(("target", "expected_text"), [("chat", "does not fetch"), ("responses", "file_url")])
async def test_url_is_forwarded_or_named_but_not_fetched(gearbox, provider, target, expected_text):
    await gearbox.start(upstream={"protocols": [target]}, models={"*": {"documents": True}})
    source = {"type": "url", "url": f"{provider.url}/report.pdf"}
    await gearbox.create_client("messages").send_message({"type": "document", "source": source})
    assert expected_text in provider.last_request.text
    assert provider.other_requests == []


async def test_content_document_keeps_its_images(gearbox, provider):
    client = (await gearbox.start(upstream={"protocols": ["chat"]})).create_client("messages")
    source = {"type": "content", "content": [client.block("Figure 1"), client.block(b"chart")]}
    await client.send_message({"type": "document", "source": source})
    assert "Figure 1" in provider.last_request.text
    assert provider.last_request.has_image


@pytest.mark.parametrize(
    ("message", "is_shared"),
    [
        ("This model does not support PDF input.", True),
        ("unknown variant `file`, expected one of `text`, `image_url`", True),
        ("Your plan does not support file input.", False),
        ("This model does not support image input", False),
        ("This model does not support files larger than 5 MB", False),
        ("The PDF specified was not valid.", False),
        ("Bad request", False),
    ],
)
async def test_rejection_is_shared_only_if_about_model(
    gearbox, provider, protocol, pdf_inputs, message, is_shared
):
    reject_files(provider, message, REPORT)
    client = (await gearbox.start(upstream=UNLISTED_PROVIDER)).create_client(protocol, model="unlisted")
    await client.send_message(make_document(protocol))
    await gearbox.restart()
    await client.send_message("Go on")
    # An error with no known cause is first retried unchanged.
    assert [has_file(request) for request in provider.requests[:-2]] in ([True], [True, True])
    assert [has_file(request) for request in provider.requests[-2:]] == [False, False]
    provider.requests.clear()
    other_client = gearbox.create_client(protocol, model="unlisted", session="s2")
    await other_client.send_message(make_document(protocol))
    assert has_file(provider.requests[0]) != is_shared


async def test_rejected_files_do_not_affect_valid_file(gearbox, provider, protocol, pdf_inputs):
    invalid_files = make_encrypted_pdf(), make_pdf("Other")[:-100]
    reject_files(provider, "The PDF specified was not valid.", *invalid_files)
    client = (await gearbox.start(models={"*": {"documents": True}})).create_client(protocol)
    reply = await client.send_message(*(make_document(protocol, data) for data in (*invalid_files, REPORT)))
    assert reply.text == "Done."
    assert has_file(provider.last_request)


async def test_unknown_file_id_becomes_placeholder(gearbox, provider):
    provider.enqueue_replies(make_error_reply(404, "File not found: file_1"))
    client = (await gearbox.start(models={"*": {"documents": True}})).create_client("messages")
    await client.send_message({"type": "document", "source": {"type": "file", "file_id": "file_1"}})
    assert "Gearbox has no copy" in provider.last_request.text


async def test_late_text_is_added_at_newest_message(gearbox, provider, monkeypatch):
    is_released, completed_files = asyncio.Event(), []

    async def read_slowly(self, pdf):
        await is_released.wait()
        completed_files.append(pdf)
        return "LATE TEXT"

    monkeypatch.setattr(OcrClient, "read_pdf_text", read_slowly)
    monkeypatch.setattr(captions, "READ_TIMEOUT_SECONDS", 0.05)
    client = (await gearbox.start()).create_client("messages")
    await client.send_message(make_document("messages"))
    is_released.set()
    await wait_until(lambda: completed_files)
    await client.send_message("Go on")
    assert "LATE TEXT" in provider.last_request.newest
    assert_prefix_preserved(provider.requests)


async def test_documents_option_discards_learned_override(gearbox, provider, pdf_inputs):
    provider.enqueue_replies(make_error_reply(400, "This model does not support PDF input."))
    await gearbox.start(upstream=UNLISTED_PROVIDER)
    await gearbox.create_client("chat", model="unlisted").send_message(make_document("chat"))
    await gearbox.configure(upstream=UNLISTED_PROVIDER, models={"*": {"documents": True}})
    await gearbox.create_client("chat", model="unlisted", session="s2").send_message(make_document("chat"))
    assert [has_file(request) for request in provider.requests] == [True, False, True]
