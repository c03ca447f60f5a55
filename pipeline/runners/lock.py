"""Allows one run at a time in a work directory. The kernel releases a dead process' lock."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from backwords.pipeline.runners.workdir import (
    LOCK_FILE,
    LOCK_HOLDER_FILE,
    LOCK_QUEUE_FILE,
    LOG_FILE,
    check_workdir,
    is_log_appendable,
    sign_log,
)
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_lock import hold_file_lock
from backwords.trainer.utils.ownership import check_replaceable, make_foreign_file_error

HOLDER_PREFIX = b"Backwords run: "


@contextmanager
def lock_work_directory(workdir: str, run_id: str | None = None) -> Iterator[None]:
    """Lock `workdir` exclusively, or share it with the processes that pass the same `run_id`.

    This raises InputError if another run holds the lock or, before any file is created, if the
    run would modify a user's file. Only a local run, whose `run_id` is None, writes to run.log.
    """
    is_local_run = run_id is None
    holder_path = Path(workdir, LOCK_HOLDER_FILE)
    log_path = Path(workdir, LOG_FILE)
    check_workdir(workdir)
    check_replaceable(str(holder_path), _is_holder_record)
    owns_log = is_log_appendable(workdir, accept_unsigned=not holder_path.exists())
    if is_local_run and not owns_log:
        raise make_foreign_file_error(str(log_path))

    Path(workdir).mkdir(parents=True, exist_ok=True)
    if owns_log and (is_local_run or log_path.exists()):
        sign_log(workdir)
    holder_path.touch()
    with Path(workdir, LOCK_FILE).open("a+b") as lock_file:
        # The second lock makes acquiring the first and recording its holder one atomic action.
        with hold_file_lock(f"{workdir}/{LOCK_QUEUE_FILE}"):
            if not _try_acquire_for_run(lock_file, holder_path, run_id):
                raise InputError(
                    f"Another run is using {workdir}. Wait for it, or use another work directory."
                )
        yield


def _is_holder_record(content: bytes) -> bool:
    return not content or content.startswith(HOLDER_PREFIX)


def _try_acquire_for_run(lock_file: BinaryIO, holder_path: Path, run_id: str | None) -> bool:
    is_exclusive = _try_lock(lock_file, fcntl.LOCK_EX)
    if run_id is None:
        return is_exclusive
    holder_record = HOLDER_PREFIX + run_id.encode()
    if is_exclusive:
        holder_path.write_bytes(holder_record)
    return holder_path.read_bytes() == holder_record and _try_lock(lock_file, fcntl.LOCK_SH)


def _try_lock(lock_file: BinaryIO, operation: int) -> bool:
    try:
        fcntl.flock(lock_file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
