"""Names the work directory's files, and checks that a run will not modify a user's file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from backwords.components.training.job_file import JOB_FILE, is_job_file
from backwords.serving.repository.config_files import check_configs
from backwords.serving.repository.report_files import check_report_files, read_report
from backwords.trainer.utils.ownership import check_replaceable, make_foreign_file_error

LOG_FILE = "run.log"
LOG_SIGNATURE = b"# Backwords appends the output of its runs to this file.\n"
SQLITE_FILE = "metadata.sqlite"
ML_METADATA_TABLE = "MLMDEnv"  # every ML Metadata store has it
# The two lock files are never written to, since they may be a user's. The third names the holder.
LOCK_FILE = ".lock"
LOCK_QUEUE_FILE = ".lock-queue"
LOCK_HOLDER_FILE = ".lock-holder"
SUBDIRECTORIES = ("artifacts", "checkpoints", "serving", "tensorboard")


def check_workdir(workdir: str) -> None:
    """Raise InputError if a run on any engine would overwrite a user's file in `workdir`."""
    check_report_files(workdir)
    check_configs(f"{workdir}/serving")
    if "TF_CONFIG" in os.environ:
        check_replaceable(f"{workdir}/{JOB_FILE}", is_job_file)
    check_metadata_file(workdir)
    for name in SUBDIRECTORIES:
        path = f"{workdir}/{name}"
        if os.path.lexists(path) and not os.path.isdir(path):
            raise make_foreign_file_error(path)


def check_metadata_file(workdir: str) -> None:
    """Raise InputError if the metadata.sqlite in `workdir` is another application's database."""
    path = Path(workdir, SQLITE_FILE)
    table_names = _list_tables(path)
    if table_names and ML_METADATA_TABLE not in table_names:
        raise make_foreign_file_error(str(path))


def is_log_appendable(workdir: str, accept_unsigned: bool) -> bool:
    """Return whether the run.log in `workdir` is absent, empty or Backwords' own.

    Releases up to 0.3.3 did not sign the log, which holds only the libraries' output. With
    `accept_unsigned`, a log is attributed to them if their other files are in `workdir`.
    """
    path = Path(workdir, LOG_FILE)
    if path.is_dir():
        return False
    if not path.exists() or path.stat().st_size == 0 or _is_signed(path):
        return True
    if not accept_unsigned or not Path(workdir, LOCK_FILE).exists():
        return False
    _, metrics = read_report(workdir)
    return (
        metrics is not None
        or Path(workdir, LOCK_QUEUE_FILE).exists()
        or ML_METADATA_TABLE in _list_tables(Path(workdir, SQLITE_FILE))
    )


def sign_log(workdir: str) -> None:
    """Append LOG_SIGNATURE to the run.log in `workdir`, unless it is there already."""
    path = Path(workdir, LOG_FILE)
    if not _is_signed(path):
        with path.open("ab") as file:
            file.write(LOG_SIGNATURE)


def _is_signed(log_path: Path) -> bool:
    if not log_path.is_file():
        return False
    with log_path.open("rb") as file:
        return any(line.endswith(LOG_SIGNATURE) for line in file)


def _list_tables(path: Path) -> set[str]:
    """Return the tables of the database at `path`, or none if it cannot be read.

    `create_connection_config` rejects a file that is not a valid database.
    """
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return {name for (name,) in rows}
    except (sqlite3.DatabaseError, UnicodeDecodeError):  # the second, for a corrupt schema
        return set()
