"""The upstream, model and effort on which an instruction was tested. It applies only to those."""

from typing import Self

from msgspec import Struct

from proxy.pipeline.exchange import Exchange


class Binding(Struct, frozen=True):
    upstream: str
    model: str
    effort: str

    @classmethod
    def from_exchange(cls, exchange: Exchange) -> Self:
        """Returns the binding of `exchange`. Call this after the stages that select the effort."""
        target = exchange.target
        return cls(
            target.route.upstream.url,
            target.name,
            target.get_effective_effort(exchange.view.effort, exchange.effort),
        )
