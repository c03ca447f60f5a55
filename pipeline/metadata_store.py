"""Connects to ML Metadata, checks its integrity, and cleans up after killed executions."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from ml_metadata import MetadataStore
from ml_metadata.errors import StatusError
from ml_metadata.proto import Execution
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig

from backwords.pipeline.config.credentials import PASSWORD_VARIABLE, parse_database_url
from backwords.pipeline.config.schema import Config, MetadataSettings
from backwords.pipeline.runners.workdir import SQLITE_FILE
from backwords.trainer.utils.errors import InputError


def create_connection_config(workdir: str, settings: MetadataSettings) -> ConnectionConfig:
    """Return the connection config for `settings.url`, or for the SQLite file in `workdir`.

    A corrupt SQLite file raises InputError.
    """
    if settings.url is None:
        _check_sqlite_file(Path(workdir, SQLITE_FILE))
        sqlite_config = {
            "filename_uri": f"{workdir}/{SQLITE_FILE}",
            "connection_mode": "READWRITE_OPENCREATE",
        }
        return ConnectionConfig(sqlite=sqlite_config)
    url = parse_database_url(settings.url)
    password = os.environ.get(PASSWORD_VARIABLE, url.password)
    return ConnectionConfig(mysql=url._asdict() | {"password": password})


def open_store(workdir: str, settings: MetadataSettings) -> MetadataStore:
    """Return the store at `settings.url`, or else the SQLite store in `workdir`.

    A store that cannot be opened raises InputError.
    """
    try:
        return MetadataStore(create_connection_config(workdir, settings))
    except (RuntimeError, StatusError) as error:
        if settings.url is None:
            location = f"{workdir}/{SQLITE_FILE}"
            remedy = "Check its permissions and the free disk space."
        else:
            location = repr(parse_database_url(settings.url))
            remedy = f"Check the server, `metadata.url` and {PASSWORD_VARIABLE}."
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"ML Metadata cannot open {location}: {cause}. {remedy}") from None


def _check_sqlite_file(path: Path) -> None:
    if not path.is_file():
        return
    artifact_directory = path.with_name("artifacts")
    cause = _find_corruption(path)
    # A first run that is killed early leaves a file that is empty, once its journal is rolled back.
    is_new = path.stat().st_size == 0 and not artifact_directory.exists()
    if cause and not is_new:
        # A new store numbers its executions from 1 again, and would write into old artifacts.
        raise InputError(
            f"{path} is truncated or corrupt ({cause}). Restore it from a backup, or move both it "
            f"and {artifact_directory} out of the work directory. The second loses the run history "
            "and the cache, and keeps pushed models and checkpoints."
        )


def _find_corruption(path: Path) -> str | None:
    try:
        # Writable, so that SQLite can roll back the journal of a killed process.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            database.execute("BEGIN")  # no writer can change the file's size during the check
            (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            (page_count,) = database.execute("PRAGMA page_count").fetchone()
            (page_size,) = database.execute("PRAGMA page_size").fetchone()
            file_size = path.stat().st_size
    except UnicodeDecodeError:  # SQLite's error message quotes the corrupt bytes
        return "its schema is not valid text"
    except sqlite3.DatabaseError as error:
        primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        corruption_codes = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
        # ML Metadata reports the other errors, such as a lock or a missing permission.
        return str(error) if primary_code in corruption_codes else None
    if result != "ok":
        return result.splitlines()[-1]
    if file_size < max(page_count, 1) * page_size:
        return f"it has only {file_size} bytes"
    return None


def check_artifacts(config: Config) -> None:
    """Raise InputError if TFX would write a future output of `config` into an existing directory.

    TFX names each output directory for its execution's id, and deletes it if the execution fails.
    """
    root = Path(config.pipeline_root)
    output_directories = [path for path in root.glob("*/*/*") if path.name.isdecimal()]
    if not output_directories:
        return
    executions = open_store(config.workdir, config.metadata).get_executions()
    last_execution_id = max((execution.id for execution in executions), default=0)
    for path in sorted(output_directories):
        if int(path.name) > last_execution_id:
            raise InputError(
                f"{path} is not recorded in the metadata store, and a later run would overwrite "
                f"it. Move it elsewhere or, if the store is new, move all of {root}."
            )


def remove_orphaned_outputs(config: Config) -> None:
    """Delete the partial outputs of the killed executions of the pipeline of `config`.

    The caller must hold the work directory's lock, so that no execution in the state RUNNING is
    alive. Outputs are published when an execution leaves that state, so nothing refers to these.
    """
    check_artifacts(config)
    # Another pipeline's root in `artifacts` need not be Backwords', nor use the lock.
    directories_by_context = {
        f"{config.model_name}.{directory.name}": directory
        for directory in Path(config.pipeline_root).glob("*")
    }
    if not directories_by_context:
        return
    store = open_store(config.workdir, config.metadata)
    for execution in store.get_executions():  # ML Metadata 1.21 has no filter queries
        if execution.last_known_state != Execution.RUNNING:
            continue
        for context in store.get_contexts_by_execution(execution.id):
            if component_directory := directories_by_context.get(context.name):
                _remove_execution_directories(component_directory, execution.id)


def _remove_execution_directories(component_directory: Path, execution_id: int) -> None:
    for pattern in (f"*/{execution_id}", f".system/executor_execution/{execution_id}"):
        for directory in component_directory.glob(pattern):
            shutil.rmtree(directory, ignore_errors=True)
