"""The `backwords` command. Each subcommand imports its own dependencies, so `--help` is fast."""

import io
import sys
from contextlib import nullcontext

import click

from backwords.pipeline.commands import inference, operations, training
from backwords.pipeline.config.credentials import redact_passwords
from backwords.pipeline.exits import INTERRUPTED_EXIT_STATUS, exit_interrupted, exit_with_error
from backwords.pipeline.startup import disable_cloud_metadata_lookup
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.interruption import handle_stop_signals

RESUMABLE_COMMANDS = ("demo", "run", "compare")
# The other commands publish nothing, and `serve` has signal handlers of its own.
SIGNAL_GUARDED_COMMANDS = (*RESUMABLE_COMMANDS, "promote", "rollback")


@click.group(commands=[*training.COMMANDS, *inference.COMMANDS, *operations.COMMANDS])
@click.version_option(package_name="backwords")
def backwords() -> None:
    """Train, evaluate and serve a sequence-to-sequence translator. Try `backwords demo`."""


def main() -> None:
    """Run the subcommand in `sys.argv`, and exit with its status or with one error message."""
    disable_cloud_metadata_lookup()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    command_name = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        with handle_stop_signals() if command_name in SIGNAL_GUARDED_COMMANDS else nullcontext():
            exit_status = backwords.main(prog_name="backwords", standalone_mode=False)
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        sys.stderr.write(redact_passwords(usage.getvalue()))
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        if command_name in RESUMABLE_COMMANDS:
            exit_interrupted()
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except (InputError, OSError) as error:
        exit_with_error(error)
    sys.exit(exit_status)
