"""Why a request was made."""

from enum import StrEnum


class Purpose(StrEnum):
    """Each member equals its documented string."""

    MAIN = "main"
    TITLE = "title"
    COMPACTION = "compaction"
    CLASSIFIER = "classifier"
    AUXILIARY = "auxiliary"
    READER = "reader"
    SIDE = "side"
    RELAY = "relay"

    @property
    def accepts_new_edits(self) -> bool:
        """Whether a stage's new edits are pinned and sent."""
        return self is Purpose.MAIN

    @property
    def replays_edits(self) -> bool:
        """Whether such a request can share the conversation's cached prefix. See `View.replays_edits`."""
        return self in (Purpose.MAIN, Purpose.COMPACTION, Purpose.SIDE)
