"""Turns SIGINT and SIGTERM into a KeyboardInterrupt that no library can discard.

Python raises KeyboardInterrupt in whatever code is executing. A finalizer or an `except
BaseException` clause can discard it, so the signal is also recorded, and the exception is raised
again until it propagates.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
RETRY_INTERVAL_SECONDS = 0.2

# Not a threading.Event: a nested signal handler would deadlock on its lock.
_received_signals: list[int] = []


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Make the block end with KeyboardInterrupt if the process receives SIGINT or SIGTERM in it.

    This must be entered in the main thread. A nested block shares the state of the outermost one.
    """
    is_outermost = signal.getsignal(signal.SIGTERM) is not _handle_stop_signal
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (*STOP_SIGNALS, signal.SIGALRM)
    }
    try:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, _handle_stop_signal)
        yield
    finally:
        try:
            # This also replaces an error into which a library converted the KeyboardInterrupt.
            raise_if_interrupted()
        finally:
            if is_outermost:
                if _received_signals:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                for signal_number, handler in previous_handlers.items():
                    signal.signal(signal_number, handler)
                _received_signals.clear()


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if `handle_stop_signals` has recorded a signal.

    Call this immediately before an action that an interrupted process must not perform.
    """
    if _received_signals:
        raise KeyboardInterrupt


def _handle_stop_signal(signal_number: int, frame: FrameType | None) -> None:
    _received_signals.append(signal_number)
    signal.signal(signal.SIGALRM, _retry_interrupt)
    signal.setitimer(signal.ITIMER_REAL, RETRY_INTERVAL_SECONDS, RETRY_INTERVAL_SECONDS)
    raise KeyboardInterrupt


def _retry_interrupt(signal_number: int, frame: FrameType | None) -> None:
    # Cleanup code, such as the wait for the last checkpoint, must run to completion.
    exception = sys.exception()
    while exception is not None:
        if isinstance(exception, KeyboardInterrupt):
            return
        exception = exception.__context__
    raise_if_interrupted()
