import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_every_python_version_pins_tfx_and_tensorflow(python):
    # uv ignores the upper bound of requires-python, and would succeed without these packages.
    _, *lines = (ROOT / "requirements/pinned/base.txt").read_text().splitlines()
    names = [
        pin.name
        for pin in map(Requirement, lines)
        if not pin.marker or pin.marker.evaluate({"python_version": python})
    ]
    assert (names.count("tfx"), names.count("tensorflow")) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_commit_runs_demo_outside_checkout(source, run_program, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = tmp_path / "clone"
    venv = tmp_path / "venv"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    package = f"git+file://{clone}"
    if source == "wheel":
        run_program("uv", "build", "--wheel", "--out-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    run_program("uv", "venv", "--python", sys.executable, venv)
    run_program("uv", "pip", "install", "--python", venv, package)
    shutil.rmtree(clone)

    result = run_program(venv / "bin/backwords", "demo", cwd=tmp_path)
    assert "synthetic" in result.stderr
    metrics = json.loads((tmp_path / "demo/metrics.json").read_text())
    assert metrics["pairs"]["en-fr"]["test"]["bleu"] > 90
    run_program(venv / "bin/backwords", "init", tmp_path / "project")
    shutil.rmtree(venv)
