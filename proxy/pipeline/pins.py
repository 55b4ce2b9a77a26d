"""Pins prompt text at the position where it was first sent, and replays it there."""

from operator import attrgetter

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from proxy.messages.edits import Edits, InsertText
from proxy.sessions.state import StateKey, StateMap
from proxy.wire.view import View


class Instruction(Struct, frozen=True, omit_defaults=True):
    slot: str
    version: str = ""
    """Empty if the slot has no active instruction."""
    text: str = ""
    order: int = 0
    withdrawal: str = ""
    binding: str | None = field(default=None, name="only_for")
    """If set, the text is sent only to the target with this `Exchange.binding`."""
    is_persistent: bool = field(default=True, name="lasting")
    """False for a note, which is never added to the system prompt and is renewed only if it is declared."""
    erase: bool = False


_EMPTY_INSTRUCTION = Instruction("")
_ORDER = attrgetter("order")


class BlockPosition(Struct, frozen=True, array_like=True):
    message: int
    block: int
    position_hash: int


class Pin(Struct, frozen=True, omit_defaults=True):
    instruction: Instruction
    position: BlockPosition | None = field(default=None, name="place")
    """None for the system prompt."""
    previous_withdrawal: str = field(default="", name="preface")
    """The withdrawal text of the slot's previous pin."""

    @property
    def id(self) -> str:
        return xxh3_64_hexdigest(msgspec.json.encode(self))

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (self.previous_withdrawal, self.instruction.text)))


class PinChange(Struct, frozen=True):
    pin: Pin
    is_erased: bool


PINS = StateKey("gearbox.pins", list[Pin])
"""By pin key."""


class Pins:
    """A conversation's pins on one route, in the order in which they were made."""

    def __init__(self, state: StateMap[list[Pin]], pin_key: str, view: View, binding: str) -> None:
        self._state = state
        self._pin_key = pin_key
        self._view = view
        self._binding = binding
        self._pins = state.get(pin_key, [])

    def update_pins(self, declared: list[Instruction], first_sight: bool) -> list[PinChange]:
        """Adds or erases pins so that the prompt has the `declared` and the still active instructions."""
        is_new_conversation = first_sight and self._view.opening
        pins = [] if is_new_conversation else self._pins
        latest, visible = self._group_by_slot(pins)
        desired = {slot: instruction for slot, instruction in latest.items() if instruction.is_persistent}
        for instruction in declared:
            pinned = latest.get(instruction.slot, _EMPTY_INSTRUCTION)
            # The pinned text is kept, so that a config edit affects only new conversations.
            desired[instruction.slot] = pinned if pinned.version == instruction.version else instruction
        changes = [
            change
            for slot, change in desired.items()
            if change.version != visible.get(slot, _EMPTY_INSTRUCTION).version
            or (change.erase and slot in latest)
        ]
        for change in sorted(changes, key=_ORDER):
            if change.erase:
                pins = [pin for pin in pins if pin.instruction.slot != change.slot]
            elif is_new_conversation and change.is_persistent:
                pins.append(Pin(change))
            elif position := self._find_newest_position(first_sight):
                pins = [*pins, Pin(change, position, visible.get(change.slot, _EMPTY_INSTRUCTION).withdrawal)]
        if pins == self._pins:
            return []
        previous_pins = self._pins
        self._state[self._pin_key] = self._pins = pins
        return [
            *(PinChange(pin, is_erased=True) for pin in previous_pins if pin not in pins),
            *(PinChange(pin, is_erased=False) for pin in pins if pin not in previous_pins),
        ]

    def would_erase(self, declared: list[Instruction]) -> bool:
        _, visible = self._group_by_slot(self._pins)
        return any(
            change.erase and visible.get(change.slot, _EMPTY_INSTRUCTION).version for change in declared
        )

    def replay_pins(self, edits: Edits) -> list[str]:
        """Returns the slots whose text was added to `edits`."""
        system, pins = [], self._filter_by_branch(self._pins)
        for pin in pins:
            if pin.position is None:
                system.append(pin.instruction)
            elif text := pin.text:
                edits.add(pin.position.message, InsertText(pin.position.block, text))
        system.sort(key=_ORDER)
        edits.system = "\n\n".join([instruction.text for instruction in system if instruction.text])
        return [pin.instruction.slot for pin in pins if pin.text]

    def _group_by_slot(self, pins: list[Pin]) -> tuple[dict[str, Instruction], dict[str, Instruction]]:
        """Returns the last instruction in each slot, and the last one that is visible in this branch."""
        bindings = None, self._binding
        latest = {
            pin.instruction.slot: pin.instruction for pin in pins if pin.instruction.binding in bindings
        }
        if self._view.has_server_history:  # The provider's history has every pin.
            return latest, latest
        return latest, {pin.instruction.slot: pin.instruction for pin in self._filter_by_branch(pins)}

    def _filter_by_branch(self, pins: list[Pin]) -> list[Pin]:
        """Returns the pins of this history. Rewinding a conversation creates several branches."""
        branch_pins, last_position = [], (0, 0)
        for pin in pins:
            if pin.instruction.binding not in (None, self._binding):
                continue
            # A later pin with an earlier position belongs to another branch.
            if position := pin.position:
                if (position.message, position.block) < last_position or not self._is_position_valid(
                    position
                ):
                    continue
                last_position = position.message, position.block
            branch_pins.append(pin)
        return branch_pins

    def _find_newest_position(self, first_sight: bool) -> BlockPosition | None:
        """Returns None if the request ends with an assistant message. The next request gets the text."""
        messages = self._view.transcript.messages
        for index in range(len(messages) - 1, -1, -1):
            role, position_hashes = messages[index].role, messages[index].position_hashes
            if role in ("user", "tool"):
                return BlockPosition(
                    index, len(position_hashes) - 1, position_hashes[-1] ^ self._view.fields.position_seed
                )
            if role == "assistant" and not first_sight:
                break
        return None

    def _is_position_valid(self, position: BlockPosition) -> bool:
        messages = self._view.transcript.messages
        position_hashes = (
            messages[position.message].position_hashes if position.message < len(messages) else ()
        )
        return (
            position.block < len(position_hashes)
            and position_hashes[position.block] ^ self._view.fields.position_seed == position.position_hash
        )
