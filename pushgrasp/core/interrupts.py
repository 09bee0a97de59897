"""Handle SIGINT (Ctrl-C) and SIGTERM, which are treated alike."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOP_TIMEOUT = 8.0
"""Seconds after a signal at which a command that has not exited is terminated."""
INTERRUPTED_EXIT_CODE = 130
"""The exit code of an interrupted command."""

_stop_event = threading.Event()
_critical_section_lock = threading.RLock()


class StopRequested(KeyboardInterrupt):
    """Raised by `check_stop`, and therefore at a point where the work can be saved."""


def check_stop() -> None:
    """Raise `StopRequested` in the main thread if a signal arrived within `handle_stop_requests`."""
    if _stop_event.is_set() and _is_main_thread():
        raise StopRequested


@contextmanager
def handle_stop_requests() -> Iterator[threading.Event]:
    """Make the first signal set the yielded event, which `check_stop` reads. A second one interrupts."""

    def request_stop(_: int) -> None:
        if _stop_event.is_set():
            raise KeyboardInterrupt
        _stop_event.set()

    try:
        with _install_handler(request_stop):
            yield _stop_event
    finally:
        _stop_event.clear()


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer signals until the end of a short critical section."""
    received_signals: list[int] = []
    with _critical_section_lock, _install_handler(received_signals.append):
        yield
    if received_signals:
        signal.raise_signal(received_signals[0])


@contextmanager
def enforce_stop_timeout() -> Iterator[None]:
    """Make a signal print a message, raise `KeyboardInterrupt`, and end the process within `STOP_TIMEOUT`.

    Python runs signal handlers only between bytecode instructions, and one PyTorch call can take a minute,
    so a watchdog thread also receives the signal. Exiting loses nothing that was saved, as writes are atomic.
    """
    if not _is_main_thread():
        yield
        return
    (wakeup_reader, wakeup_writer), finished = socket.socketpair(), threading.Event()

    def raise_interrupt(_: int) -> None:
        raise KeyboardInterrupt

    def run_watchdog() -> None:
        while (signal_byte := wakeup_reader.recv(1)) and signal_byte[0] not in STOP_SIGNALS:
            pass
        if signal_byte:
            os.write(2, b"\npushgrasp: stopping\n")
        if not finished.wait(STOP_TIMEOUT):
            with _critical_section_lock:
                if not finished.wait(0.2):
                    os.write(2, b"pushgrasp: terminated after the stop timeout; saved files are intact\n")
                    os._exit(INTERRUPTED_EXIT_CODE)

    wakeup_writer.setblocking(False)
    previous_descriptor = signal.set_wakeup_fd(wakeup_writer.fileno())
    watchdog = threading.Thread(target=run_watchdog, daemon=True)
    watchdog.start()
    try:
        with _install_handler(raise_interrupt):
            yield
    finally:
        finished.set()
        signal.set_wakeup_fd(previous_descriptor)
        wakeup_writer.shutdown(socket.SHUT_WR)
        watchdog.join(1)
        wakeup_writer.close()
        wakeup_reader.close()


@contextmanager
def _install_handler(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` with the number of each stop signal. This has no effect outside the main thread."""
    numbers = STOP_SIGNALS if _is_main_thread() else ()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: handler(number)) for number in numbers
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
