"""Write a fixture of what this version stores: python tests/stored/make.py format-N.tar.xz"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from backwords.pipeline.commands.demo_corpus import write_demo_corpus
from backwords.serving import Translator
from backwords.trainer.training.checkpoints import Checkpoints

CONFIG = """\
format: 1
preset: attention
pair: en-fr
data: {train: corpus/train, valid: corpus/valid}
vocabulary: {subwords: 500}
model: {layers: 1, units: 16}
training: {epochs: 12, batch_words: 300, learning_rate: 0.02, checkpoint_seconds: 0}
search: {beam: 2, precision: float32}
"""
RUN_COMMAND = [sys.executable, "-m", "backwords.pipeline", "run"]
SOURCES = ["He has a red bag.", "We do not buy a green book."]
ARCHIVED_PATHS = (
    "backwords.yaml",
    "record.json",
    "checkpoint",
    "work/metadata.sqlite",
    "work/serving/en-fr",
)

with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)
    write_demo_corpus(directory / "corpus", 1500)
    (directory / "backwords.yaml").write_text(CONFIG)
    with subprocess.Popen(RUN_COMMAND, cwd=directory) as process:
        while process.poll() is None and not list(directory.glob("work/checkpoints/*/*/kept-*s")):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    shutil.copytree(next(directory.glob("work/checkpoints/*/*")), directory / "checkpoint")
    subprocess.run(RUN_COMMAND, cwd=directory, check=True)

    translator = Translator.load(directory / "work")
    translations = translator.translate(SOURCES)
    record = {
        "sources": SOURCES,
        "translations": translations,
        "log_probs": [score.log_prob for score in translator.score(SOURCES, translations)],
        "step": Checkpoints(str(directory / "checkpoint")).load()[1].step,
    }
    (directory / "record.json").write_text(json.dumps(record))
    with tarfile.open(Path(__file__).with_name(sys.argv[1]), "x:xz") as archive:
        for name in ARCHIVED_PATHS:
            archive.add(directory / name, name)
