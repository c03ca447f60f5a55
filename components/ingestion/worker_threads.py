"""Runs Beam tasks on all cores of a worker.

Beam's embedded runner has one thread. Threads help because TensorFlow, Arrow and zlib release the
global interpreter lock.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from more_itertools import chunked

from backwords.trainer.utils.system import get_cpu_count

MAX_THREADS = 8


def group_tasks(tasks: list) -> list[list]:
    """Return `tasks` in groups of one task for each thread.

    Group the tasks before `beam.Create`: Dask keeps the partitions that a pipeline starts with.
    """
    return list(chunked(tasks, min(get_cpu_count(), MAX_THREADS)))


def map_in_threads(tasks: list, function: Callable[..., Any], *arguments: Any) -> Iterator:
    """Yield `function(task, *arguments)` for each of `tasks`, each computed in its own thread."""
    with ThreadPoolExecutor(len(tasks)) as executor:
        yield from executor.map(lambda task: function(task, *arguments), tasks)
