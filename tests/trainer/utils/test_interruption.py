import signal
import time
from contextlib import suppress

import pytest

from backwords.trainer.utils import interruption
from backwords.trainer.utils.interruption import handle_stop_signals, raise_if_interrupted

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def send_signal_in_finalizer(signal_number):
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal_number)

    Finalized()


def send_signal_in_except_clause(signal_number):
    with suppress(BaseException):
        signal.raise_signal(signal_number)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send_signal", [send_signal_in_finalizer, send_signal_in_except_clause])
def test_discarded_interrupt_is_raised_again_until_it_propagates(send_signal, signal_number):
    completed_steps = []

    @handle_stop_signals()
    def run_block():
        send_signal(signal_number)
        with suppress(BaseException):
            time.sleep(60)
        time.sleep(60)
        completed_steps.append("sleep")

    with pytest.raises(KeyboardInterrupt):
        run_block()
    assert completed_steps == []


def test_interrupt_that_library_converts_to_another_error_is_still_an_interrupt():
    @handle_stop_signals()
    def run_block():
        send_signal_in_except_clause(signal.SIGTERM)
        raise ImportError("initialization failed")

    with pytest.raises(KeyboardInterrupt):
        run_block()


def test_retries_do_not_interrupt_cleanup(monkeypatch):
    monkeypatch.setattr(interruption, "RETRY_INTERVAL_SECONDS", 3600)
    completed_steps = []

    @handle_stop_signals()
    def run_block():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            try:
                raise OSError("an error that the cleanup code handles")
            except OSError:
                signal.raise_signal(signal.SIGALRM)
            completed_steps.append("cleanup")

    with pytest.raises(KeyboardInterrupt):
        run_block()
    assert completed_steps == ["cleanup"]


def test_outermost_block_keeps_signal_then_restores_process_state():
    signal_numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
    expected_handlers = [signal.getsignal(signal_number) for signal_number in signal_numbers]

    @handle_stop_signals()
    def run_block():
        with suppress(KeyboardInterrupt), handle_stop_signals():
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        run_block()
    assert [
        signal.getsignal(signal_number) for signal_number in signal_numbers
    ] == expected_handlers
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    raise_if_interrupted()
