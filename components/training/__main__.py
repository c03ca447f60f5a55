"""Train the job that the argument gives as JSON. `process.py` starts this and reads its output."""

import gc
import json
import os
import signal
import sys
import threading

import tensorflow as tf

from backwords.serving.evaluation.validation_bleu import GreedyBleuEvaluator
from backwords.trainer.settings import TrainingJob
from backwords.trainer.training.devices import configure_devices
from backwords.trainer.training.job import train_model
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.interruption import STOP_SIGNALS


def tell(**message: object) -> None:
    print(json.dumps(message), flush=True)


def end_with_parent() -> None:
    """An orphan would write the same checkpoints as the next attempt."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    gc.freeze()  # or each collection during tracing walks over all of TensorFlow
    threading.Thread(target=end_with_parent, daemon=True).start()
    job = TrainingJob.model_validate_json(sys.argv[1])
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    try:
        devices = configure_devices(job.training)
        finished = train_model(
            job,
            devices,
            create_bleu_evaluator=GreedyBleuEvaluator,
            on_step=lambda status: tell(status=status._asdict()),
            stop_event=stop,
        )
        # A signal during the last step must stop the run too.
        tell(finished=finished and not stop.is_set())
    except InputError as error:
        tell(error=str(error))
    except tf.errors.ResourceExhaustedError as error:
        tell(error=f"Training ran out of disk or memory: {error.message.strip()[-300:]}")


if __name__ == "__main__":
    main()
