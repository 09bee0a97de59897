"""Errors that a user can act on. The command line prints them without a traceback and exits 2."""

from collections.abc import Iterable


class PushGraspError(Exception):
    """The base of every error whose message is meant for the user."""


class InputError(PushGraspError, ValueError):
    """A file, option or array is invalid."""


class NoActionError(PushGraspError):
    """The policy has no admissible action; the message gives the reason."""


class BackendError(PushGraspError):
    """A simulator or worker is unreachable or has timed out."""


def create_choice_error(parameter: str, value: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `value` of `parameter` that is not one of `choices`."""
    return InputError(f"unknown {parameter} {value!r}; choose from {', '.join(choices)}")
