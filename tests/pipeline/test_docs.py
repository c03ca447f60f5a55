import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import portpicker
import pytest
import sacrebleu

from backwords.pipeline.commands.demo_corpus import write_demo_corpus
from backwords.pipeline.config.loader import load_config
from backwords.serving import Translator

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_settings_page_matches_schema():
    format_reference = runpy.run_path(str(ROOT / "docs/settings.py"))["format_reference"]
    assert (ROOT / "docs/settings.md").read_text() == format_reference() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_valid_links_and_configs(page, tmp_path):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    for config in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        (tmp_path / "config.yaml").write_text(config)
        load_config(tmp_path / "config.yaml")


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def directory(tmp_path_factory, run_program):
    """The directory in which the README's commands have trained and used a small model."""
    directory = tmp_path_factory.mktemp("docs")
    write_demo_corpus(directory / "data", 1500)
    (block,) = (block for block in read_code_blocks("README.md", "sh") if "backwords run" in block)
    run_command, translate_command = re.findall(r".*backwords (?:run|translate).*", block)
    overrides = {"model.layers": 1, "model.units": 48, "training.epochs": 8}
    overrides |= {"training.batch_words": 300, "training.learning_rate": 0.01}
    run_command += "".join(f" --set {key}={value}" for key, value in overrides.items())
    script = f"{run_command} >&2\n{translate_command}"
    assert run_program("bash", "-ec", script, cwd=directory).stdout.count("\n") == 1
    for language in ("en", "fr"):
        lines = (directory / f"data/valid.{language}").read_text().splitlines(keepends=True)
        (directory / f"text.{language}").write_text("".join(lines[:5]))
    return directory


def test_readme_model_learns_demo_corpus(directory):
    sources = (directory / "text.en").read_text().splitlines()
    references = (directory / "text.fr").read_text().splitlines()
    translations = Translator.load(directory / "work").translate(sources)
    assert sacrebleu.corpus_bleu(translations, [references]).score > 10


def test_readme_model_copies_name_and_placeholder(directory):
    (translation,) = Translator.load(directory / "work").translate(["Zbigniew has a {thing}."])
    assert (translation.count("Zbigniew"), translation.count("{thing}")) == (1, 1)


def test_examples_of_translating_page_run(directory, run_program):
    commands, rescoring = read_code_blocks("docs/translating.md", "sh")
    commands = commands.replace("10 < text.en", "10 < text.en > lists.nbest")
    output = run_program("bash", "-ec", commands + rescoring, cwd=directory).stdout
    assert len(re.findall(r"^.+\t.+\t\d+-0 \d+-1 .*$", output, re.MULTILINE)) == 5
    assert len((directory / "best.fr").read_text().splitlines()) == 5
    run_program("python", "-c", *read_code_blocks("docs/translating.md", "python"), cwd=directory)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_clients_of_serving_page_get_same_translation(directory, run_program):
    grpc_port = str(portpicker.pick_unused_port())
    rest_port = str(portpicker.pick_unused_port())
    (curl,) = (block for block in read_code_blocks("docs/serving.md", "sh") if "curl" in block)
    curl = curl.replace("8501", rest_port).replace("curl", "curl -f --noproxy '*'")
    (python,) = read_code_blocks("docs/serving.md", "python")
    command = [sys.executable, "-m", "backwords.pipeline", "serve", "work"]
    with subprocess.Popen(
        [*command, "--port", grpc_port, "--rest-port", rest_port], cwd=directory
    ) as server:
        try:
            wait_command = "curl --noproxy '*' --retry 120 --retry-delay 1 --retry-connrefused"
            curl_output = run_program(
                "bash", "-ec", f"{wait_command} 127.0.0.1:{rest_port} >&2\n{curl}"
            ).stdout
            grpc_result = run_program(
                "python", "-c", python.replace("8500", grpc_port), env={"no_proxy": "*"}
            )
            pairs = ["He has a bag."] * 513, ["Il a un sac."] * 512 + ["Il a"]
            remote_alignments = Translator.load(f"grpc://127.0.0.1:{grpc_port}/en-fr").align(*pairs)
        finally:
            server.terminate()
    rest_response, _ = json.JSONDecoder().raw_decode(curl_output)
    assert rest_response["predictions"][0]["translation"] == grpc_result.stdout.strip()
    assert remote_alignments == Translator.load(directory / "work").align(*pairs)
