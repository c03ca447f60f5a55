import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from backwords.serving.repository.versions import list_versions
from backwords.trainer.utils import interruption

PIPELINE_SCRIPT = Path(__file__).parents[2] / "pipeline.py"
# Starts an entry point in which a finalizer discards the KeyboardInterrupt.
PROGRAM = """
import runpy, signal, sys, time
from backwords.pipeline.config import loader

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.{signal_name})

def load_config(*arguments):
    Finalized()
    time.sleep(60)
    print("not interrupted")

loader.load_config = load_config
{start}
"""
START_COMMAND = "runpy.run_module('backwords.pipeline')"
START_SCRIPT = f"runpy.run_path({str(PIPELINE_SCRIPT)!r}, run_name='__main__')"


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(
    ("start", "arguments"),
    [
        (START_COMMAND, ["run"]),
        (START_COMMAND, ["compare", "--vary", "search.beam=1,2"]),
        (START_SCRIPT, []),
    ],
    ids=["run", "compare", "pipeline.py"],
)
def test_signal_in_finalizer_ends_entry_point_with_status_130(
    run_program, tmp_path, signal_name, start, arguments
):
    program = PROGRAM.format(signal_name=signal_name, start=start)
    result = run_program(
        sys.executable, "-c", program, *arguments, cwd=tmp_path, expected_status=130
    )
    assert result.stdout == ""
    assert result.stderr.splitlines()[-1].startswith("Stopped.")


def test_run_that_discards_signal_just_before_push_does_not_push(
    create_project, run_pipeline, monkeypatch
):
    def check_servable(model_directory):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        return []

    directory = create_project(
        training={"max_steps": 1}, search={"beam": 1}, gate={"enabled": False}
    )
    base_path = str(directory / "work/serving/en-fr")
    # With no retry, only the check before the rename can prevent the push.
    monkeypatch.setattr(interruption, "RETRY_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr("backwords.components.serving_check.check_servable", check_servable)
    with pytest.raises(KeyboardInterrupt):
        run_pipeline(directory)
    assert list_versions(base_path) == []

    _, executed = run_pipeline(directory)
    assert executed[0] == "Pusher"
    assert list_versions(base_path) == [1]
