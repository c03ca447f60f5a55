"""CPU features, thread scheduling and allocator settings, for Linux with glibc."""

import ctypes
import gc
import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path

M_ARENA_MAX = -8  # the mallopt parameter, from malloc.h
# Substrings of those oneDNN instruction set limits that permit bfloat16 instructions.
BFLOAT16_ISA_NAMES = ("ALL", "BF16", "FP16", "AMX", "AVX10")


def get_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask."""
    return len(os.sched_getaffinity(0))


def has_cpu_feature(flag: str) -> bool:
    """Return whether /proc/cpuinfo contains `flag`."""
    cpuinfo_path = Path("/proc/cpuinfo")
    return cpuinfo_path.exists() and flag in cpuinfo_path.read_text()


def has_bfloat16_instructions() -> bool:
    """Return whether the CPU multiplies bfloat16 natively. This does not import TensorFlow."""
    return has_cpu_feature("avx512_bf16")


def has_bfloat16() -> bool:
    """Return whether TensorFlow's bfloat16 matmuls are native; emulation is slower than float32."""
    from tensorflow.python.util import _pywrap_util_port

    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    is_permitted = any(name in max_isa.upper() for name in BFLOAT16_ISA_NAMES)
    return has_bfloat16_instructions() and is_permitted and _pywrap_util_port.IsMklEnabled()


def use_batch_scheduling() -> None:
    """Select SCHED_BATCH, so that threads started later do not preempt others when they wake."""
    # Some sandboxes deny the call, and it affects only speed.
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def limit_malloc_arenas(arena_count: int) -> None:
    """Limit glibc to `arena_count` arenas, so that threads reuse the memory that others free.

    It has an effect only before TensorFlow starts its threads.
    """
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, arena_count)


def release_freed_memory() -> None:
    """Return freed memory to the operating system.

    glibc retains what each thread frees, so a long-running process would appear to leak memory.
    """
    ctypes.CDLL(None).malloc_trim(0)


def import_and_freeze_gc(module_name: str) -> None:
    """Import the large library `module_name`, and exclude its objects from garbage collection."""
    if module_name in sys.modules:
        return
    gc.disable()
    try:
        importlib.import_module(module_name)
        gc.freeze()
    finally:
        gc.enable()
