import errno
import random
import signal
import subprocess
import sys
import time

import pytest

from backwords.serving import Translator
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.versions import get_latest_version_path

RUN_COMMAND = [sys.executable, "-m", "backwords.pipeline", "run"]
COMPONENT_IDS = (
    *("CorpusGen", "StatisticsGen", "ExampleValidator", "Vocabulary", "Tokenizer", "Trainer"),
    *("Exporter", "Evaluator", "ServingCheck", "Pusher", "Reporter"),
)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]).returncode:
        pytest.skip("this user cannot mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_disk(disk, free_bytes):
    with open(disk / "filler", "wb", 0) as filler:
        try:
            while True:
                filler.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        filler.truncate(filler.tell() - free_bytes)


def read_served_fingerprint(directory):
    version_path = get_latest_version_path(str(directory / "work/serving/en-fr"))
    return ModelMetadata.read(version_path).identity


def start_run(directory):
    return subprocess.Popen(RUN_COMMAND, cwd=directory, stderr=subprocess.PIPE, text=True)


def wait_for_line(process, prefix):
    assert any(line.startswith(prefix) for line in process.stderr)


def test_push_to_full_disk_leaves_versions_unchanged(saved_model_directory, small_disk):
    base_path = small_disk / "serving/en-fr"
    publish_version(str(saved_model_directory), str(base_path), {})
    paths_before = sorted(small_disk.rglob("*"))
    for free_bytes in (0, 20_000, 200_000):
        fill_disk(small_disk, free_bytes)
        with pytest.raises(Exception, match="No space left"):
            publish_version(str(saved_model_directory), str(base_path), {})
        (small_disk / "filler").unlink()
        assert sorted(small_disk.rglob("*")) == paths_before
    assert Translator.load(base_path).translate(["a cat"])[0]


@pytest.mark.slow
def test_signals_and_full_disk_do_not_change_trained_model(create_project, small_disk, run_program):
    training = {"epochs": 60, "batch_size": 32, "learning_rate": 0.02, "patience": None}
    reference_directory = create_project(training=training)
    directory = create_project(training=training)
    (directory / "work").symlink_to(small_disk)
    run_program(*RUN_COMMAND, cwd=reference_directory)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    for signal_number in (signal.SIGINT, signal.SIGTERM, None):
        with start_run(directory) as process:
            wait_for_line(process, "  step")
            if signal_number:
                process.send_signal(signal_number)
            else:
                fill_disk(small_disk, 100_000)  # enough for TFX's records, but not a checkpoint
            stderr = process.stderr.read()
        assert process.returncode == (130 if signal_number else 1), stderr
        assert ("Stopped." if signal_number else "No space left") in stderr
        assert "Traceback" not in stderr
        assert list(small_disk.glob("checkpoints/*/*/last.safetensors"))
    (small_disk / "filler").unlink()
    assert "  step 1/" not in run_program(*RUN_COMMAND, cwd=directory).stderr
    assert read_served_fingerprint(directory) == read_served_fingerprint(reference_directory)


@pytest.mark.slow
def test_twenty_kills_across_components_do_not_change_trained_model(create_project, run_program):
    training = {"epochs": 20, "batch_size": 32, "learning_rate": 0.02, "checkpoint_seconds": 0}
    reference_directory = create_project(training=training)
    directory = create_project(training=training)
    reference_run = run_program(*RUN_COMMAND, cwd=reference_directory)
    lines = [line.split() for line in reference_run.stderr.splitlines()]
    seconds = {line[1]: float(line[2]) for line in lines if line[0] == "✓"}
    base_path = directory / "work/serving/en-fr"
    rng = random.Random(0)

    additional_kills = ("Trainer",) * 4 + ("Tokenizer", "Exporter", "Evaluator", "Pusher", "Pusher")
    for component_id in sorted(COMPONENT_IDS + additional_kills, key=COMPONENT_IDS.index):
        with start_run(directory) as process:
            if component_id == "CorpusGen":
                while not list(directory.glob("work/artifacts/*/CorpusGen")):
                    time.sleep(0.01)
            else:
                wait_for_line(process, f"✓ {COMPONENT_IDS[COMPONENT_IDS.index(component_id) - 1]}")
            time.sleep(rng.uniform(0, 0.9) * seconds[component_id])
            process.kill()
        for version in base_path.glob("*"):
            assert Translator.load(version).translate(["He has a red bag."])[0]
    run_program(*RUN_COMMAND, cwd=directory)
    assert [version.name for version in base_path.iterdir()] == ["1"]
    assert read_served_fingerprint(directory) == read_served_fingerprint(reference_directory)
