import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import portpicker
import pytest

from backwords.components.training import launcher
from backwords.components.training.cluster import publish_job
from backwords.components.training.launcher import train_in_subprocess
from backwords.trainer.models.trained_model import TrainedModel

# SGD, since Adam would magnify rounding in the gradients that are nearly zero. Every step clips.
SGD_SETTINGS = {"optimiser": "sgd", "learning_rate": 1, "clip_norm": 0.1, "keep": "last"}


def train_and_load_weights(job):
    train_in_subprocess(job, lambda metrics: None)
    return TrainedModel.load(job.output).weights


def assert_weights_close(expected, actual):
    for name, weight in expected.items():
        np.testing.assert_allclose(weight, actual[name], atol=2e-5)


def test_two_replicas_produce_same_weights_as_one(make_job):
    assert_weights_close(
        train_and_load_weights(make_job("one", **SGD_SETTINGS)),
        train_and_load_weights(make_job("two", replicas=2, **SGD_SETTINGS)),
    )


def test_two_replicas_produce_same_weights_as_one_with_attention_and_accumulation(
    make_job, attention_settings
):
    settings = SGD_SETTINGS | {
        "model": attention_settings | {"layers": 1},
        "batch_words": 48,
        "accumulate": 2,
        "averaging": 1,
        "softmax_sample": 2,
        "metric": "bleu",
        "word_dropout": 0.3,
    }
    assert_weights_close(
        train_and_load_weights(make_job("one", **settings)),
        train_and_load_weights(make_job("two", replicas=2, **settings)),
    )


def test_two_workers_produce_same_weights_as_one(make_job, tmp_path, monkeypatch):
    expected_weights = train_and_load_weights(make_job("single", **SGD_SETTINGS))
    cluster = {"worker": [f"127.0.0.1:{portpicker.pick_unused_port()}" for _ in range(2)]}
    chief_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    worker_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}})
    command = [sys.executable, "-m", "backwords.pipeline", "worker", str(tmp_path)]
    with subprocess.Popen(command, env=os.environ | {"TF_CONFIG": worker_config}) as worker:
        try:
            monkeypatch.setenv("TF_CONFIG", chief_config)
            distributed_job = make_job("distributed", **SGD_SETTINGS)
            with publish_job(distributed_job, str(tmp_path)):
                assert_weights_close(expected_weights, train_and_load_weights(distributed_job))
        finally:
            worker.terminate()


def test_interrupted_process_saves_checkpoint_before_exit(make_job):
    long_job = make_job(epochs=10_000, validate_every=10_000, patience=None)
    steps = []

    def interrupt_training(metrics):
        steps.append(metrics["step"])
        if len(steps) in (2, 3):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train_in_subprocess(long_job, interrupt_training)
    assert steps[:2] == [1, 2]
    assert steps[2] > 2
    assert not Path(long_job.output).exists()


def test_sigterm_during_startup_of_training_process_interrupts_run(make_job, monkeypatch):
    start_process = launcher.start_training_process

    def start_and_terminate(*arguments):
        process = start_process(*arguments)
        process.send_signal(signal.SIGTERM)
        return process

    monkeypatch.setattr(launcher, "start_training_process", start_and_terminate)
    with pytest.raises(KeyboardInterrupt):
        train_in_subprocess(make_job(), lambda metrics: None)
