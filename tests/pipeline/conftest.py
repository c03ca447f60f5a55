import os
import subprocess
import sys
from typing import NamedTuple

import pytest
import yaml

from backwords.pipeline.commands.demo_corpus import write_demo_corpus

TINY_CONFIG = {
    "pair": "en-fr",
    "workdir": "work",
    "data": {"train": ["corpus/train"], "valid": "corpus/valid", "test": "corpus/test"},
    "model": {"layers": 1, "units": 32},
    "training": {"epochs": 6, "batch_size": 32, "learning_rate": 0.02},
    "search": {"beam": 2},
}


class PipelineResult(NamedTuple):
    metrics: dict  # with the keys of metrics.json
    executed: list[str]  # the ids of the components that were not cached


@pytest.fixture(scope="session")
def create_project(tmp_path_factory):
    """Creates a directory with a small corpus and a config that trains on it in seconds."""

    def create_directory(name="projet d'été", **overrides):
        directory = tmp_path_factory.mktemp("project") / name
        write_demo_corpus(directory / "corpus", pair_count=1500)
        (directory / "backwords.yaml").write_text(yaml.safe_dump(TINY_CONFIG | overrides))
        return directory

    return create_directory


@pytest.fixture
def create_initialized_project(create_project, run_program, tmp_path):
    """Creates a project with the pipeline.py that `backwords init` writes."""

    def create_directory(**overrides):
        directory = create_project("project", **overrides)
        run_program("backwords", "init", tmp_path / "template")
        (tmp_path / "template/pipeline.py").rename(directory / "pipeline.py")
        return directory

    return create_directory


@pytest.fixture(scope="session")
def run_program():
    """Runs an installed command in a subprocess, and asserts its exit status."""

    def run(*command, cwd=None, stdin="", env=None, expected_status=0):
        search_path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            input=stdin,
            env=os.environ | {"PATH": search_path} | (env or {}),
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
        assert result.returncode == expected_status, result.stdout[-3000:] + result.stderr[-3000:]
        return result

    return run


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    """Runs a subcommand in this process, in `tmp_path`, and returns its standard output.

    Each keyword argument is written to a file first: `c_en=lines` becomes c.en.
    """
    from click.testing import CliRunner

    from backwords.pipeline.commands import backwords

    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, lines in files.items():
            (tmp_path / name.replace("_", ".")).write_text("".join(f"{line}\n" for line in lines))
        result = CliRunner().invoke(backwords, list(map(str, arguments)), catch_exceptions=False)
        return result.stdout

    return run


@pytest.fixture
def run_pipeline(capfd):
    """Runs a project's pipeline in this process, and returns a PipelineResult."""
    from backwords.pipeline.config.loader import load_config
    from backwords.pipeline.runners.local import run_locally

    def run(directory, **overrides):
        capfd.readouterr()
        metrics = run_locally(load_config(directory / "backwords.yaml", overrides))
        rows = [line.split() for line in capfd.readouterr().err.splitlines() if line[:1] == "✓"]
        assert rows
        executed = [component_id for _, component_id, duration, *_ in rows if duration != "cached"]
        return PipelineResult(metrics.to_json_object(), executed)

    return run


@pytest.fixture(scope="session")
def assert_model_is_served():
    """Asserts that a project's served version translates a sentence of the demo corpus."""
    from backwords.serving import Translator

    def check_translation(directory):
        (translation,) = Translator.load(directory / "work").translate(["He has a red bag."])
        assert translation.startswith("Il ")

    return check_translation
