"""Recognizes Backwords' own outputs by their content, so that they are not read as corpora."""

import posixpath

from backwords.serving.repository.report_files import METRICS_FILE, is_generated_metrics
from backwords.trainer.utils.file_io import is_directory, list_directory, open_for_reading
from backwords.trainer.utils.ownership import read_generated

# The byte-order mark makes Excel read the file as UTF-8.
DROPPED_PAIRS_HEADER = "\ufeffreason\tpair\tsource\ttarget"
# Any other directory in a work directory is the user's.
OUTPUT_DIRECTORIES = ("artifacts", "checkpoints", "gate", "serving", "tensorboard")


def is_dropped_pairs_file(path: str) -> bool:
    """Return whether the file `path` starts with the header of a list of dropped pairs."""
    header = DROPPED_PAIRS_HEADER.encode()
    with open_for_reading(path) as file:
        return file.read(len(header)) == header


def is_output_directory(path: str) -> bool:
    """Return whether `path` is one of the `OUTPUT_DIRECTORIES` of a work directory."""
    parent, name = posixpath.split(path)
    return name in OUTPUT_DIRECTORIES and is_directory(path) and _is_work_directory(parent)


def _is_work_directory(directory: str) -> bool:
    # A failed run leaves no metrics, and a user may delete the artifacts.
    if read_generated(posixpath.join(directory, METRICS_FILE), is_generated_metrics):
        return True
    artifacts_directory = posixpath.join(directory, "artifacts")
    return any(
        is_directory(f"{artifacts_directory}/{model_name}/CorpusGen")
        for model_name in list_directory(artifacts_directory)
    )
