"""Write a fixture of a whole project: python tests/stored/make_workdir.py workdir-VERSION.tar.xz

Run it with the interpreter of the release to record. The project holds the files that
`backwords init` generates, a corpus, and a work directory with two pushed versions.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from backwords.pipeline.commands.demo_corpus import write_demo_corpus
from backwords.serving import Translator

# ML Metadata stores absolute paths, so the project is built at a fixed, neutral one.
PROJECT_DIRECTORY = Path("/tmp/backwords-fixture")
COMMAND = [sys.executable, "-m", "backwords.pipeline"]
SOURCES = ["He has a red bag.", "We do not buy a green book."]
TINY_SETTINGS = """
model: {layers: 1, units: 16}
training: {epochs: 8, batch_size: 32, learning_rate: 0.02}
search: {beam: 2, precision: float32}
"""


def write_project() -> None:
    """Generate the project, and edit its config as a user would."""
    subprocess.run([*COMMAND, "init", PROJECT_DIRECTORY], check=True)
    write_demo_corpus(PROJECT_DIRECTORY / "corpus", 1000)
    config_path = PROJECT_DIRECTORY / "backwords.yaml"
    config = config_path.read_text()
    config = config.replace("preset: attention", "preset: small    ")
    config = config.replace("# valid: corpus/val  ", "valid: corpus/valid  ")
    config_path.write_text(config + TINY_SETTINGS)


def record_outputs(version: int) -> dict[str, list]:
    """Return the translations of SOURCES by `version`, and their log probabilities."""
    translator = Translator.load(PROJECT_DIRECTORY / f"work/serving/en-fr/{version}")
    translations = translator.translate(SOURCES)
    scores = translator.score(SOURCES, translations)
    return {"translations": translations, "log_probs": [score.log_prob for score in scores]}


def main() -> None:
    PROJECT_DIRECTORY.mkdir()
    write_project()
    first_run = [*COMMAND, "run", "--set", "training.epochs=4"]
    subprocess.run(first_run, cwd=PROJECT_DIRECTORY, check=True)
    subprocess.run([sys.executable, "pipeline.py"], cwd=PROJECT_DIRECTORY, check=True)

    # The libraries' warnings name the directories in which they are installed.
    log_path = PROJECT_DIRECTORY / "work/run.log"
    log_path.write_text(re.sub(r"/\S+/(site-packages|backwords)/", r"\1/", log_path.read_text()))

    record = {
        "directory": str(PROJECT_DIRECTORY),
        "sources": SOURCES,
        "versions": {version: record_outputs(version) for version in (1, 2)},
    }
    (PROJECT_DIRECTORY / "record.json").write_text(json.dumps(record))
    with tarfile.open(Path(__file__).with_name(sys.argv[1]), "x:xz", preset=9) as archive:
        for path in sorted(PROJECT_DIRECTORY.iterdir()):
            archive.add(path, path.name)
    shutil.rmtree(PROJECT_DIRECTORY)


if __name__ == "__main__":
    main()
