"""Converts SIGINT (Ctrl-C) and SIGTERM into a request to stop, so that work can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """Training stopped on request, and its state is saved."""


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[threading.Event]:
    """Handles the first SIGINT or SIGTERM by setting an event. A second signal has its previous effect.

    Yields:
        The event. Outside the main thread, which alone receives signals, no signal sets it.
    """
    stop_requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop_requested
        return

    previous_handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None is a handler installed outside Python.

    def request_stop(signal_number: int, frame: FrameType | None) -> None:
        stop_requested.set()
        restore_handlers()

    for number in _STOP_SIGNALS:
        signal.signal(number, request_stop)
    try:
        yield stop_requested
    finally:
        restore_handlers()
