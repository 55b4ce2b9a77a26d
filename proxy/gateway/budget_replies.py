"""Reports a `BudgetError` in a form that the client shows and does not retry."""

from proxy.clients.adapter import TerminalError
from proxy.pipeline.reply import Reply
from proxy.protocols.base import QUOTA_ERROR_CODE
from proxy.utils.errors import BudgetError
from proxy.wire.view import View

_DEFAULT_ERROR = TerminalError(BudgetError.status, QUOTA_ERROR_CODE)


def build_budget_reply(view: View, error: BudgetError) -> Reply:
    status, code = view.client_adapter.budget_error or _DEFAULT_ERROR
    reply = Reply.from_error(view.protocol, status, str(error), code)
    reply.headers["x-should-retry"], reply.answered_by = "false", "gearbox"
    return reply


def encode_budget_event(view: View, error: BudgetError) -> bytes:
    """Returns the error event for a stream that has already begun."""
    status, code = view.client_adapter.budget_error or _DEFAULT_ERROR
    return view.protocol.encode_error_event(status, str(error), code)
