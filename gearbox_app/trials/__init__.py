"""Paired trials of real DSH on verified tasks, used by `gearbox bench` and `gearbox improve`."""


class TrialError(Exception):
    """A trial cannot start or continue. The message is shown to the user."""
