"""Creates a baseline's virtual environment, and runs programs in it."""

import os
import subprocess
import sys
import venv
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

ERROR_CONTEXT_LINES = 25


def get_peak_memory_mb(pid: int | str = "self") -> float:
    """Return the peak resident memory of the process `pid`, in units of 2**20 bytes."""
    # getrusage would start a child's figure from the size of its parent.
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def install_requirements(venv_directory: Path, requirements: Sequence[str]) -> Path:
    """Install `requirements` in `venv_directory` unless they are there, and return its Python."""
    python = venv_directory / "bin" / "python"
    # The marker is written last, so that an interrupted installation starts again.
    marker_path = venv_directory / "installed.txt"
    expected_marker = "\n".join(requirements)
    if not marker_path.exists() or marker_path.read_text() != expected_marker:
        print(f"Installing {', '.join(requirements)} in {venv_directory}", file=sys.stderr)
        venv.create(venv_directory, clear=True, symlinks=True, with_pip=True)
        command = [str(python), "-m", "pip", "install", *requirements]
        LoggedProcess(command, venv_directory, environment={}).wait_for_success()
        marker_path.write_text(expected_marker)
    return python


class LoggedProcess:
    """Runs `command` in `working_directory`, with `environment` added to the variables.

    The output is copied to log.txt in that directory as it is read.
    """

    def __init__(
        self, command: Sequence[str | Path], working_directory: Path, environment: Mapping[str, str]
    ) -> None:
        self._command = [str(argument) for argument in command]
        self._log_path = working_directory / "log.txt"
        self._process = subprocess.Popen(
            self._command,
            cwd=working_directory,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def read_lines(self) -> Iterator[str]:
        """Yield output lines as they are written, and raise RuntimeError if the process fails."""
        assert self._process.stdout
        last_lines: deque[str] = deque(maxlen=ERROR_CONTEXT_LINES)
        with self._log_path.open("w", encoding="utf-8", buffering=1) as log:
            for line in self._process.stdout:
                log.write(line)
                last_lines.append(line)
                yield line
        if exit_status := self._process.wait():
            command = " ".join(self._command)
            raise RuntimeError(f"`{command}` exited with {exit_status}:\n{''.join(last_lines)}")

    def wait_for_success(self) -> None:
        """Wait until the process exits, and raise RuntimeError if it fails."""
        with self:
            for _ in self.read_lines():
                pass
