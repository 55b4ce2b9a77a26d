"""Records the state writes of one stage in one request, so that they can be rolled back."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from msgspec import Struct, field


class StateError(Exception):
    """A stage used its state incorrectly. The message quotes no key or value, so it can be reported."""


class StateTransaction(Struct, eq=False):
    """An undo log without isolation: concurrent requests see each write immediately."""

    is_open: bool = True
    writes: list[Callable[[bool], None]] = field(default_factory=list)
    """One callback for each write. Its argument is True for a rollback and False for a commit."""
    mutation_checks: dict[tuple[int, str], Callable[[], None]] = field(default_factory=dict)
    """One callback for each mutable value that the stage has accessed."""

    def save_mutations(self) -> None:
        """Converts each in-place mutation since the last call into a write."""
        with use_transaction(self):
            for check in list(self.mutation_checks.values()):
                check()

    def close(self, *, roll_back: bool) -> None:
        """Commits or rolls back the writes. A second call has no effect."""
        if roll_back and self.mutation_checks:
            with use_transaction(self):
                for check in list(self.mutation_checks.values()):
                    with suppress(StateError):
                        check()
        self.is_open = False
        self.mutation_checks.clear()
        while self.writes:
            self.writes.pop()(roll_back)


current_transaction = ContextVar[StateTransaction | None]("state_transaction", default=None)


def get_transaction() -> StateTransaction | None:
    """Returns None outside a stage, and in a task that outlives the stage that created it."""
    transaction = current_transaction.get()
    return transaction if transaction and transaction.is_open else None


class _TransactionScope:
    """This is a class because `contextmanager` is several times slower."""

    __slots__ = ("_previous", "_transaction")

    def __init__(self, transaction: StateTransaction | None) -> None:
        self._transaction = transaction

    def __enter__(self) -> None:
        self._previous = current_transaction.get()
        current_transaction.set(self._transaction)

    def __exit__(self, *exception_info: object) -> None:
        current_transaction.set(self._previous)


def use_transaction(transaction: StateTransaction | None) -> _TransactionScope:
    """Records the writes of a `with` block in `transaction`. With None, they cannot be rolled back."""
    return _TransactionScope(transaction)
