import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import repeat

import pytest

from benchmarks.baselines.records import TrainingProcess
from benchmarks.interleaved_timing import time_interleaved


@contextmanager
def start_idle_process(step_count, token_counts, pids):
    with subprocess.Popen(["sleep", "60"]) as process:
        pids.append(process.pid)
        try:
            yield TrainingProcess(process.pid, step_count, token_counts)
        finally:
            process.kill()


def test_each_process_is_timed_for_its_step_count():
    launchers = {
        "long": start_idle_process(30, repeat(7), []),
        "short": start_idle_process(2, repeat(5), []),
    }
    throughputs = time_interleaved(launchers)
    assert throughputs["long"].token_count == 210
    assert throughputs["short"].token_count == 10


def test_process_resumed_outside_its_time_slice_raises():
    pids = []

    def resume_first_process():
        while True:
            os.kill(pids[0], signal.SIGCONT)
            yield 1

    launchers = {
        "first": start_idle_process(24, repeat(1), pids),
        "second": start_idle_process(24, resume_first_process(), pids),
    }
    with pytest.raises(RuntimeError, match="first was resumed"):
        time_interleaved(launchers)
