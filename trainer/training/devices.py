"""Selection of the distribution strategy and the kernel for training."""

import os
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.kernels.cpu_kernel import CpuKernel
from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.settings import TrainingSettings
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.system import get_cpu_count, has_bfloat16, use_batch_scheduling

MIN_PARTITION_ROWS = 32  # with fewer rows, loading the weights dominates the time of a matmul
TYPICAL_SENTENCE_LENGTH = 20  # in tokens
# XLA vectorizes a sum along a row only if it may reorder the additions.
XLA_FAST_MATH_FLAGS = " ".join(
    f"--xla_cpu_{flag}=true"
    for flag in ("enable_fast_math", "fast_math_honor_nans", "fast_math_honor_infs")
)


class Devices(NamedTuple):
    """The devices that training uses, and the kernel that suits them."""

    strategy: tf.distribute.Strategy
    kernel: KerasKernel
    core_partition_count: int = 1  # a replica splits its rows into this many, one for each core
    description: str = ""  # for the report

    @property
    def is_chief(self) -> bool:
        """Whether this worker writes the checkpoints, the logs and the trained model."""
        return self.strategy.extended.should_checkpoint


def configure_devices(settings: TrainingSettings) -> Devices:
    """Configure TensorFlow for `settings`, and return the GPUs if there are any, else the CPU.

    The strategy includes the other workers if TF_CONFIG lists any. Call this before TensorFlow
    runs its first op.
    """
    if gpus := tf.config.list_physical_devices("GPU"):
        return _configure_gpus(settings, gpus)
    return _configure_cpu(settings)


def _configure_gpus(settings: TrainingSettings, gpus: list[tf.config.PhysicalDevice]) -> Devices:
    replica_count = settings.replicas or len(gpus)
    if replica_count > len(gpus):
        raise InputError(
            f"training.replicas is {replica_count}, but there are {len(gpus)} GPUs. "
            f"Set it to at most {len(gpus)}."
        )
    tf.config.set_visible_devices(gpus[:replica_count], "GPU")
    strategy = _create_strategy("GPU", replica_count)
    return Devices(strategy, KerasKernel(), description=f"{replica_count} GPU, cuDNN")


def _configure_cpu(settings: TrainingSettings) -> Devices:
    replica_count = settings.replicas or 1
    cpu_count = get_cpu_count()
    os.environ["XLA_FLAGS"] = f"{XLA_FAST_MATH_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0],
        [tf.config.LogicalDeviceConfiguration()] * replica_count,
    )

    # The matmuls of one time step are too small to parallelize, so each core takes its own rows.
    batch_size = settings.batch_size
    if settings.batch_words:
        batch_size = settings.batch_words // TYPICAL_SENTENCE_LENGTH
    partition_count = max(1, min(cpu_count, batch_size // MIN_PARTITION_ROWS) // replica_count)
    uses_every_core = partition_count * replica_count >= cpu_count
    tf.config.threading.set_intra_op_parallelism_threads(1 if uses_every_core else cpu_count)
    # A thread that calls compiled code sleeps while another runs it, and may leave its core idle.
    tf.config.threading.set_inter_op_parallelism_threads(2 * cpu_count if cpu_count > 1 else 1)
    use_batch_scheduling()

    precision = settings.precision
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16() else "float32"
    return Devices(
        strategy=_create_strategy("CPU", replica_count),
        kernel=CpuKernel(precision),
        core_partition_count=partition_count,
        description=f"{cpu_count} cores, {precision}",
    )


def _create_strategy(device_type: str, replica_count: int) -> tf.distribute.Strategy:
    if "TF_CONFIG" in os.environ:
        return tf.distribute.MultiWorkerMirroredStrategy()
    device_names = [f"{device_type}:{index}" for index in range(replica_count)]
    return tf.distribute.MirroredStrategy(device_names)
