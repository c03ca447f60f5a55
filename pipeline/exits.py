"""The exit statuses and final messages of the `backwords` command and of `pipeline.py`."""

import re
import sys
from typing import NoReturn

from backwords.pipeline.config.credentials import redact_passwords

REJECTED_EXIT_STATUS = 3  # the gate rejected the model
INTERRUPTED_EXIT_STATUS = 130  # the process received SIGINT or SIGTERM


def exit_with_error(error: Exception) -> NoReturn:
    """Print the message of `error`, without passwords, and exit with status 1."""
    # Beam appends the name of the transform in which an error was raised.
    message = re.sub(r" \[while running .*\]$", "", str(error))
    sys.exit(f"error: {redact_passwords(message)}")


def exit_interrupted() -> NoReturn:
    """Print how to resume the run, and exit with INTERRUPTED_EXIT_STATUS."""
    print("Stopped. Run the same command to resume from the last checkpoint.", file=sys.stderr)
    sys.exit(INTERRUPTED_EXIT_STATUS)
