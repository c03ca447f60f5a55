"""Times several training processes in alternation, so that background load affects all equally."""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from typing import NamedTuple

from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.baselines.records import TrainingProcess

ROUND_COUNT = 12
STOPPED_OR_EXITED = os.WSTOPPED | os.WEXITED | os.WNOWAIT


class Throughput(NamedTuple):
    """The result of timing one training process."""

    token_count: int
    seconds: float
    peak_mb: float

    @property
    def tokens_per_second(self) -> float:
        return self.token_count / self.seconds


def time_interleaved(
    launchers: Mapping[str, AbstractContextManager[TrainingProcess]],
) -> dict[str, Throughput]:
    """Start each process in `launchers`, and return their throughputs under the same names.

    In each round every process runs a share of its steps while the others are stopped.
    """
    with ExitStack() as stack:
        processes = {}
        for name, launcher in launchers.items():
            process = stack.enter_context(launcher)
            _stop_process(process.pid)
            stack.callback(os.kill, process.pid, signal.SIGCONT)
            processes[name] = process

        token_counts = dict.fromkeys(launchers, 0)
        seconds = dict.fromkeys(launchers, 0.0)
        for round_index in range(ROUND_COUNT):
            for name, process in processes.items():
                step_count = len(range(round_index, process.step_count, ROUND_COUNT))
                if not step_count:
                    continue
                _check_stopped(process.pid, name)
                start_time = time.perf_counter()
                os.kill(process.pid, signal.SIGCONT)
                token_counts[name] += sum(islice(process.token_counts, step_count))
                _stop_process(process.pid)
                seconds[name] += time.perf_counter() - start_time
        return {
            name: Throughput(token_counts[name], seconds[name], get_peak_memory_mb(process.pid))
            for name, process in processes.items()
        }


def _stop_process(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, STOPPED_OR_EXITED)


def _check_stopped(pid: int, name: str) -> None:
    """Raise if `pid` is running, since steps outside its time slice would count as free."""
    if not os.waitid(os.P_PID, pid, STOPPED_OR_EXITED | os.WNOHANG):
        raise RuntimeError(
            f"{name} was resumed outside its time slice, as happens on `fg` or when the shell "
            "exits. Run the benchmark again."
        )
