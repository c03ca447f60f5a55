"""The commands that operate a deployment: serve, history, rollback, promote and worker."""

import os
from functools import partial

import click

from backwords.pipeline.startup import import_tensorflow_quietly
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import is_remote_path


@click.command()
@click.argument("model")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to bind.")
@click.option(
    "--port", default=8500, type=click.IntRange(0, 65535), help="gRPC port. Default: 8500."
)
@click.option(
    "--rest-port", default=8501, type=click.IntRange(0, 65535), help="REST port. Default: 8501."
)
@click.option(
    "--allowed-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="Also accept this host name in REST Host and Origin headers. Repeatable.",
)
def serve(model: str, host: str, port: int, rest_port: int, allowed_hosts: tuple[str, ...]) -> None:
    """Serve MODEL over TF Serving's gRPC and REST interfaces, and load new versions."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with import_tensorflow_quietly():
        import tensorflow as tf

        from backwords.serving.server.main import run_server

    tf.get_logger().setLevel("ERROR")
    run_server(model, host=host, port=port, rest_port=rest_port, allowed_hosts=allowed_hosts)


@click.command()
@click.argument("workdir")
@click.option("--metadata", metavar="URL", help="The config's metadata.url, if it is set.")
def history(workdir: str, metadata: str | None) -> None:
    """List past runs with their data, settings, scores and outcomes, and the pushed versions."""
    from backwords.pipeline.config.loader import load_config

    config = load_config(None, {"workdir": workdir, "metadata.url": metadata})
    with import_tensorflow_quietly():
        from backwords.pipeline.history import describe_run, read_runs
        from backwords.serving.repository.rollback import describe_versions
        from backwords.serving.repository.versions import list_base_paths

        for run_number, run in enumerate(read_runs(config.workdir, config.metadata), 1):
            description = describe_run(run)
            click.echo(f"run {run_number}  {description.start_time}  {description.outcome}")
            for label, text in description.details.items():
                if text:
                    click.echo(f"  {label:<9} {text}")
        for base_path in list_base_paths(workdir):
            click.echo(f"{base_path}: {describe_versions(base_path)}")


@click.command()
@click.argument("workdir")
@click.argument("version", type=int, required=False)
def rollback(workdir: str, version: int | None) -> None:
    """Publish VERSION, or else the previous version, again. It becomes the gate's baseline."""
    with import_tensorflow_quietly() as terminal:
        from backwords.serving.repository.rollback import roll_back
        from backwords.serving.repository.versions import find_base_path

        print_warning = partial(click.echo, file=terminal)
        restored_version, new_version = roll_back(find_base_path(workdir), version, print_warning)
    click.echo(f"Version {restored_version} is served again, as version {new_version}.")


@click.command()
@click.argument("workdir")
def promote(workdir: str) -> None:
    """Push the candidate that passed the gate under gate.require_approval.

    If several models in WORKDIR have one, give the base path WORKDIR/serving/NAME instead.
    """
    with import_tensorflow_quietly():
        from backwords.components.evaluation.approval import promote_candidate
        from backwords.pipeline.runners.lock import lock_work_directory

        base_path = _find_pending_base_path(workdir)
        if is_remote_path(base_path):  # a bucket has no lock
            model_fingerprint, version = promote_candidate(base_path)
        else:
            with lock_work_directory(os.path.dirname(os.path.dirname(base_path))):
                model_fingerprint, version = promote_candidate(base_path)
    click.echo(f"Model {model_fingerprint} is served as version {version}.")


def _find_pending_base_path(path: str) -> str:
    """Return the base path with a pending approval that `path` is, or contains."""
    from backwords.components.evaluation.approval import find_pending_approval
    from backwords.trainer.utils.file_io import list_directory

    location = path.rstrip("/") if is_remote_path(path) else os.path.abspath(path)
    base_paths = [f"{location}/serving/{name}" for name in list_directory(f"{location}/gate")]
    if os.path.basename(os.path.dirname(location)) == "serving":
        base_paths.append(location)
    pending_paths = [base_path for base_path in base_paths if find_pending_approval(base_path)]
    if not pending_paths:
        raise InputError(
            f"No candidate awaits approval in {path}. A run with gate.require_approval set to "
            "true leaves one in its work directory, if the model passes the gate."
        )
    if len(pending_paths) > 1:
        raise InputError(
            f"Several candidates await approval in {path}. Name one: {', '.join(pending_paths)}."
        )
    return pending_paths[0]


@click.command()
@click.argument("workdir")
def worker(workdir: str) -> None:
    """Join each training job of the chief that TF_CONFIG names, until stopped."""
    with import_tensorflow_quietly():
        from backwords.components.training.cluster import run_worker

    run_worker(workdir)


COMMANDS = [serve, history, rollback, promote, worker]
