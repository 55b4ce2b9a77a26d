"""Reads and writes document blocks: `document` in Messages, `file` in Chat and `input_file` in Responses."""

from urllib.parse import unquote

from proxy.messages.documents import OMITTED_DOCUMENT_TEXT, PDF_MEDIA_TYPE, DocumentSource
from proxy.messages.parts import DocumentPart, TextPart
from proxy.protocols.content import IMAGE_TYPES, TEXT_TYPES, get_blocks
from proxy.utils.exact_json import Json

_PDF_BASE64_PREFIX = "JVBERi"


def get_document_source(block: Json) -> DocumentSource:
    """Accepts a malformed block too, because an untranslated request is the provider's to validate."""
    file = block.get("source") or block.get("file") or block
    name, context = str(block.get("title") or file.get("filename") or ""), str(block.get("context") or "")
    if file_id := file.get("file_id"):
        return DocumentSource("file", str(file_id), name, context)
    if file.get("type") == "text":
        return DocumentSource("text", str(file.get("data") or ""), name, context)
    if file.get("type") == "content":
        texts = (str(item.get("text") or "") for item in _filter_content(block, TEXT_TYPES))
        return DocumentSource("text", "\n\n".join(texts), name, context)
    url = file.get("url") or file.get("file_url")
    data = str(url or file.get("data") or file.get("file_data") or "")
    if data[:5].lower() == "data:":
        header, _, data = data.partition(",")
        if not header.lower().endswith(";base64"):
            return DocumentSource("text", unquote(data), name, context)
    elif url or data.startswith(("http://", "https://")):
        return DocumentSource("url", data, name, context)
    # Clients omit the media type or derive it from the file name, so the file's signature decides.
    return DocumentSource("pdf" if data.startswith(_PDF_BASE64_PREFIX) else "base64", data, name, context)


def list_document_images(block: Json) -> list[Json]:
    """Return the image blocks of a Messages document whose source is a list of blocks."""
    return _filter_content(block, IMAGE_TYPES)


def _filter_content(block: Json, block_types: tuple[str, ...]) -> list[Json]:
    content = get_blocks((block.get("source") or {}).get("content"))
    return [item for item in content if isinstance(item, dict) and item.get("type") in block_types]


def decode_document(block: Json) -> DocumentPart | TextPart:
    source = get_document_source(block)
    if source.kind in ("pdf", "url"):
        return DocumentPart(source)
    return TextPart(source.value if source.kind == "text" else OMITTED_DOCUMENT_TEXT)


def encode_messages_document(source: DocumentSource) -> Json:
    file = (
        {"type": "url", "url": source.value}
        if source.kind == "url"
        else {"type": "base64", "media_type": PDF_MEDIA_TYPE, "data": source.value}
    )
    return {"type": "document", "source": file} | ({"title": source.name} if source.name else {})


def encode_chat_document(source: DocumentSource) -> list[Json]:
    if source.kind == "url":
        return [{"type": "text", "text": OMITTED_DOCUMENT_TEXT}]
    return [*_encode_context(source, "text"), {"type": "file", "file": _encode_openai_file(source)}]


def encode_responses_document(source: DocumentSource) -> list[Json]:
    file = {"file_url": source.value} if source.kind == "url" else _encode_openai_file(source)
    return [*_encode_context(source, "input_text"), {"type": "input_file", **file}]


def _encode_context(source: DocumentSource, text_type: str) -> list[Json]:
    return [{"type": text_type, "text": source.context}] if source.context else []


def _encode_openai_file(source: DocumentSource) -> Json:
    # OpenAI requires `filename`, and derives the file type from its extension.
    name = source.name if source.name.lower().endswith(".pdf") else f"{source.name or 'document'}.pdf"
    return {"filename": name, "file_data": f"data:{PDF_MEDIA_TYPE};base64,{source.value}"}
