"""Check and time the model on a GPU with any Keras backend. It needs Keras, pydantic and PyTorch.

KERAS_BACKEND=torch python -m benchmarks.gpu [--units 1000]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from backwords.pipeline.config.presets import PRESETS
from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.models.seq2seq import Batch, Seq2SeqModel
from backwords.trainer.settings import ModelSettings

BATCH_SIZE = 128
SEQUENCE_LENGTH = 28
LEARNING_RATE = 0.7
CLIP_NORM = 5.0
STEP_COUNT = 40
RELATIVE_TOLERANCE = 1e-4
# By default a GPU multiplies in TF32, whose 10-bit mantissa would hide a small error.
FULL_FLOAT32_ENVIRONMENT = {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
CPU_ONLY_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

GradientFunction = Callable[[list], tuple[Any, list]]  # from weight values to loss and gradients
TrainStep = Callable[[], float]  # runs one training step and returns its loss


class ModelSpec(NamedTuple):
    """The arguments of a `Seq2SeqModel`."""

    settings: ModelSettings
    source_vocab_size: int | None
    target_vocab_size: int


def create_paper_spec(hidden_size: int) -> ModelSpec:
    """Return the paper's model at `hidden_size`, with proportional vocabulary sizes."""
    settings = ModelSettings(**PRESETS["paper"]["model"] | {"units": hidden_size})
    return ModelSpec(settings, 160 * hidden_size, 80 * hidden_size)


def build_model(spec: ModelSpec) -> Seq2SeqModel:
    """Return the model that `spec` describes, on the active Keras backend."""
    model = Seq2SeqModel(*spec, seed=0)
    if keras.backend.backend() == "jax":  # under JAX, cuDNN's results differ from the CPU's
        for layer in (*model.encoder, *model.decoder):
            for direction in layer.directions:
                direction.use_cudnn = False
    return model


def create_random_batch(vocab_size: int, min_length: int) -> Batch:
    """Return a seeded batch of ids below `vocab_size`, with lengths of at least `min_length`."""
    rng = np.random.default_rng(0)
    source_ids = rng.integers(2, vocab_size, (SEQUENCE_LENGTH, BATCH_SIZE), "int32")
    target_ids = rng.integers(2, vocab_size, (SEQUENCE_LENGTH + 1, BATCH_SIZE), "int32")
    lengths = rng.integers(min_length, SEQUENCE_LENGTH + 1, (2, BATCH_SIZE), "int32")
    return Batch(*map(ops.convert_to_tensor, (source_ids, lengths[0], target_ids, lengths[1])))


def create_gradient_function(model: Seq2SeqModel, batch: Batch) -> GradientFunction:
    """Return a function that differentiates the loss of `model` on `batch` with the backend."""

    def compute_loss(values: list) -> Any:
        with keras.StatelessScope(list(zip(model.weights, values, strict=True))):
            return model.compute_loss(batch, KerasKernel()) / BATCH_SIZE

    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(jax.value_and_grad(compute_loss))
    if keras.backend.backend() == "torch":
        import torch

        def differentiate_with_autograd(values: list) -> tuple[Any, list]:
            leaves = [value.detach().requires_grad_() for value in values]
            loss = compute_loss(leaves)
            return loss.detach(), list(torch.autograd.grad(loss, leaves))

        return differentiate_with_autograd
    import tensorflow as tf

    def differentiate_with_tape(values: list) -> tuple[Any, list]:
        with tf.GradientTape() as tape:
            tape.watch(values)
            loss = compute_loss(values)
        return loss, [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, values)]

    return tf.function(differentiate_with_tape, autograph=False)


def compute_small_model_results() -> Iterator[np.ndarray]:
    """Yield the loss and gradients of small models, without and with attention, on padded rows."""
    attention_settings = ModelSettings(**PRESETS["large"]["model"] | {"units": 32})
    for spec in (create_paper_spec(32), ModelSpec(attention_settings, None, 1000)):
        model = build_model(spec)
        rng = np.random.default_rng(0)  # each device's own generator would give different weights
        values = [
            ops.cast(rng.uniform(-0.3, 0.3, weight.shape), "float32") for weight in model.weights
        ]
        batch = create_random_batch(vocab_size=1000, min_length=1)
        loss, gradients = create_gradient_function(model, batch)(values)
        yield from map(ops.convert_to_numpy, (loss, *gradients))


def compute_results_in_subprocess(environment: dict[str, str]) -> list[np.ndarray]:
    """Return `compute_small_model_results` from a process with the extra `environment`."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as results_file:
        command = [sys.executable, "-m", "benchmarks.gpu", "--save", results_file.name]
        subprocess.run(command, env=os.environ | environment, check=True)
        return list(np.load(results_file.name).values())


def measure_difference_from_cpu() -> float:
    """Return the largest relative GPU-CPU difference in the loss or in any weight's gradient."""
    gpu_results = compute_results_in_subprocess(FULL_FLOAT32_ENVIRONMENT)
    cpu_results = compute_results_in_subprocess(CPU_ONLY_ENVIRONMENT)
    differences = [
        np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        for actual, expected in zip(gpu_results, cpu_results, strict=True)
    ]
    max_difference = float(np.max(differences))
    if not max_difference < RELATIVE_TOLERANCE:  # also true for NaN
        raise RuntimeError(
            f"The loss or a gradient differs from the CPU's by {max_difference}; "
            f"the relative tolerance is {RELATIVE_TOLERANCE}."
        )
    return max_difference


def measure_tokens_per_second(train_step: TrainStep) -> float:
    """Return the median throughput of `train_step`, counting source and target tokens."""
    losses = []
    durations = []
    for _ in range(STEP_COUNT):
        start_time = time.perf_counter()
        losses.append(train_step())
        durations.append(time.perf_counter() - start_time)
    if not min(losses[1:]) < losses[0]:
        raise RuntimeError(f"The loss did not decrease: {losses}")
    return 2 * BATCH_SIZE * SEQUENCE_LENGTH / statistics.median(durations)


def create_backwords_step(hidden_size: int, use_mask: bool) -> TrainStep:
    """Return an SGD step of the paper's model at `hidden_size`.

    No row is padded, so `use_mask`, which enables the encoder's mask, affects only the speed. The
    PyTorch step has no mask.
    """
    spec = create_paper_spec(hidden_size)
    model = build_model(spec)
    batch = create_random_batch(spec.target_vocab_size, min_length=SEQUENCE_LENGTH)
    if not use_mask:
        batch = batch._replace(source_length=None)
    compute_gradients = create_gradient_function(model, batch)
    values = [ops.convert_to_tensor(weight.value) for weight in model.weights]

    def run_step() -> float:
        loss, gradients = compute_gradients(values)
        gradient_norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        step_size = LEARNING_RATE * ops.minimum(1.0, CLIP_NORM / gradient_norm)
        values[:] = [
            value - step_size * gradient for value, gradient in zip(values, gradients, strict=True)
        ]
        return float(loss)

    return run_step


def create_pytorch_step(hidden_size: int) -> TrainStep:
    """Return an SGD step of the paper's model at `hidden_size`, written in plain PyTorch."""
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    settings, source_vocab_size, target_vocab_size = create_paper_spec(hidden_size)
    source_embedding = nn.Embedding(source_vocab_size, hidden_size)
    target_embedding = nn.Embedding(target_vocab_size, hidden_size)
    encoder = nn.LSTM(hidden_size, hidden_size, settings.layers)
    decoder = nn.LSTM(hidden_size, hidden_size, settings.layers)
    projection = nn.Linear(hidden_size, target_vocab_size)
    modules = nn.ModuleList([source_embedding, target_embedding, encoder, decoder, projection])
    weights = list(modules.to(device).parameters())
    source_ids = torch.randint(target_vocab_size, (SEQUENCE_LENGTH, BATCH_SIZE), device=device)
    target_ids = torch.randint(target_vocab_size, (SEQUENCE_LENGTH + 1, BATCH_SIZE), device=device)
    optimizer = torch.optim.SGD(weights, LEARNING_RATE)

    def run_step() -> float:
        _, encoder_state = encoder(source_embedding(source_ids))
        decoder_outputs, _ = decoder(target_embedding(target_ids[:-1]), encoder_state)
        logits = projection(decoder_outputs).flatten(0, 1)
        loss_sum = nn.functional.cross_entropy(logits, target_ids[1:].flatten(), reduction="sum")
        loss = loss_sum / BATCH_SIZE
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, CLIP_NORM)
        optimizer.step()
        return float(loss.detach())

    return run_step


def main() -> None:
    """Compare the GPU's results with the CPU's, and print the throughput as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=1000, help="hidden size of the timed model")
    parser.add_argument("--save", help="only write the small models' results to this .npz file")
    options = parser.parse_args()
    if options.save:
        np.savez(options.save, *compute_small_model_results())
        return
    import torch

    torch.set_float32_matmul_precision("high")  # TF32, which TensorFlow and JAX use by default
    metrics = {
        "backend": keras.backend.backend(),
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "difference from the CPU": measure_difference_from_cpu(),
        "Backwords words/s": measure_tokens_per_second(
            create_backwords_step(options.units, use_mask=False)
        ),
        "Backwords words/s, masked": measure_tokens_per_second(
            create_backwords_step(options.units, use_mask=True)
        ),
        "PyTorch words/s": measure_tokens_per_second(create_pytorch_step(options.units)),
    }
    print(json.dumps(metrics, indent=1))


if __name__ == "__main__":
    main()
