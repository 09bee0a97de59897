"""Prompts to the operator on the terminal. The end of input never counts as a confirmation."""

import sys
from collections.abc import Callable

from pushgrasp.core.errors import InputError


def print_message(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def prompt_for_text(question: str) -> str:
    """Print `question` and return the operator's answer. Raise `InputError` at the end of input."""
    if sys.stdin is not None and sys.stdin.isatty() and sys.platform != "win32":
        import termios

        # Discard input that was typed before this prompt, such as during a move.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(question, end=" ", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        print_message("")
        raise InputError(
            "the standard input ended without an answer, so nothing more moves: "
            "run this command in a terminal, or pass --yes to move without confirmation"
        )
    return answer.strip()


def prompt_for_confirmation(question: str) -> bool:
    """Return whether the operator answers `question` with y or yes."""
    return prompt_for_text(f"{question} [y/N]").lower() in ("y", "yes")


def create_confirmation(assume_yes: bool) -> Callable[[str], bool]:
    """Return a function that prints the description of a move, and returns whether the move may start."""

    def confirm(description: str) -> bool:
        if assume_yes:
            print_message(description)
        return assume_yes or prompt_for_confirmation(f"{description} Move?")

    return confirm
