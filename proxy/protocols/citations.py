"""The neutral form of a reply's URL citations. Other citations refer to data that only the provider has."""

from collections.abc import Iterable

from msgspec import Struct

from proxy.protocols.usage import read_count
from proxy.utils.exact_json import Json


class Citation(Struct, frozen=True):
    url: str
    title: str
    start_index: int
    end_index: int

    def encode_fields(self, offset: int = 0) -> Json:
        indexes = {"start_index": self.start_index + offset, "end_index": self.end_index + offset}
        return {"url": self.url, "title": self.title, **indexes}


def decode_citations(annotations: Iterable[Json], start: int, end: int) -> list[Citation]:
    """`annotations` belong to the text from `start` to `end`. One without indexes cites all of that text."""
    return [
        Citation(
            fields["url"],
            fields.get("title") or "",
            start + (read_count(fields.get("start_index")) or 0),
            start + (read_count(fields.get("end_index")) or end - start),
        )
        for annotation in annotations
        if (fields := annotation.get("url_citation") or annotation).get("url")
    ]


def format_source_list(citations: Iterable[Citation], text: str) -> str:
    """Return a list of the URLs that `text` does not contain. JSON output gets none, so that it parses."""
    titles = {citation.url: citation.title for citation in citations if citation.url not in text}
    if not titles or text.lstrip().startswith("{"):
        return ""
    return "\n\nSources:" + "".join(f"\n- [{title or url}]({url})" for url, title in titles.items())
