"""The protocol-neutral form of a document: any attached file that is not an image."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

PDF_MEDIA_TYPE = "application/pdf"
OMITTED_DOCUMENT_TEXT = "[A document was left out here, because it could not be sent to this model.]"

DocumentKind = Literal["pdf", "base64", "text", "url", "file"]
"""`pdf` is a base64-encoded PDF file, `base64` is any other inline file, and `file` is a file ID."""


class Document(Struct, frozen=True, gc=False):
    message: int
    digest: str
    kind: DocumentKind

    @property
    def id(self) -> str:
        return f"gearbox-document:{self.digest[:12]}"


class DocumentSource(Struct, frozen=True):
    kind: DocumentKind
    value: str
    name: str = ""
    """The file name or title."""
    context: str = ""
    """The client's description of the document. Only Messages has this field."""

    @property
    def digest(self) -> str:
        """Covers every field, because the caption contains `name` and `context`."""
        return sha256(f"{self.kind}\0{self.name}\0{self.context}\0{self.value}".encode()).hexdigest()
