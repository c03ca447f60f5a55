"""The file in which the chief publishes a training job to its workers.

It is separate from `cluster`, so that the work directory can be checked without TensorFlow.
"""

from backwords.trainer.utils.ownership import parse_json_object

JOB_FILE = "job.json"


def is_job_file(content: bytes) -> bool:
    """Return whether `content` is a job file that a chief wrote."""
    match parse_json_object(content):
        case {"attempt": str(), "job": {"vocabulary": _, "checkpoints": _, "training": _}}:
            return True
    return False
