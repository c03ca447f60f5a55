import json
import re
import subprocess
import sys

import numpy as np
import pytest

from backwords.serving import Translator
from backwords.trainer.utils.errors import InputError

SOURCES = ["A dog runs.", "", "a cat"]


@pytest.fixture(scope="module")
def translator(saved_model_directory):
    return Translator.load(saved_model_directory)


def test_rejected_line_gives_blank_output_and_status_1(
    saved_model_directory, translator, run_program
):
    text = "\ufeffa cat\r\n" + "a " * 5_000_000 + "\ncaf\udce9\n\nA dog\rruns."
    result = run_program(
        "backwords", "translate", saved_model_directory, stdin=text, expected_status=1
    )
    expected = translator.translate(["a cat", "", "", "", "A dog\rruns.", ""])
    # The pipe is read in text mode, which turns the preserved CR into LF.
    assert result.stdout == "\n".join(expected).replace("\r", "\n")
    assert [line[:26] for line in result.stderr.splitlines() if "flagged" not in line] == [
        "error: line 2 was rejected",
        "error: line 3 was rejected",
    ]


def test_flagged_line_is_named_without_changing_exit_status(saved_model_directory, run_program):
    text = "-\na dog " + "x" * 500 + "\n"
    result = run_program("backwords", "translate", saved_model_directory, stdin=text)
    assert re.fullmatch(r"warning: line 2 is flagged: omission(, repetition)?\.\n", result.stderr)
    assert result.stdout.count("\n") == 2


def test_translate_answers_open_pipe_line_by_line_without_tfx_or_beam(
    saved_model_directory, translator
):
    program = (
        "import atexit, sys; from backwords.pipeline.commands import main;"
        "atexit.register(lambda: print({'tfx', 'apache_beam'} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", program, "translate", saved_model_directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in SOURCES:
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == translator.translate([line])[0] + "\n"
        assert process.communicate()[0] == "set()\n"


def test_rescored_log_probs_match_nbest_log_probs(
    saved_model_directory, run_program, invoke_command
):
    text = "".join(f"{line}\n" for line in SOURCES)
    nbest_text = run_program(
        "backwords", "translate", saved_model_directory, "--nbest", "3", stdin=text
    ).stdout
    rows = [line.split(" ||| ") for line in nbest_text.splitlines()]
    assert [row[0] for row in rows] == list("0001222")
    rescored = invoke_command(
        "rescore",
        saved_model_directory,
        "s",
        "n",
        "--list",
        "--weight=0",
        s=SOURCES,
        n=nbest_text.splitlines(),
    )
    for line in rescored.splitlines():
        _, text, features, _ = line.split(" ||| ")
        if text[:1].isalpha():
            search_log_prob, forced_log_prob = map(float, features.split()[1::2])
            assert forced_log_prob == pytest.approx(search_log_prob, abs=1e-3)


def test_score_prints_log_probability_of_each_pair(
    saved_model_directory, translator, invoke_command
):
    targets = ["un chien", "", "chat"]
    output = invoke_command(
        "score", saved_model_directory, "s", "t", s=[*SOURCES, ""], t=[*targets, ""]
    )
    expected = [score.log_prob for score in translator.score([*SOURCES, ""], [*targets, ""])]
    assert list(map(float, output.split())) == pytest.approx(expected, abs=1e-3)


def test_embed_writes_one_row_per_line(saved_model_directory, translator, run_program, tmp_path):
    output = tmp_path / "v.npy"
    run_program(
        "backwords", "embed", saved_model_directory, "--output", output, stdin="\n".join(SOURCES)
    )
    np.testing.assert_allclose(np.load(output), translator.embed(SOURCES), atol=1e-6)
    assert np.load(output).shape == (3, 2 * 2 * 8)


def test_evaluate_gives_chrf_100_to_model_output(saved_model_directory, translator, invoke_command):
    sources = ["A dog runs.", "a cat", "dog " * 9, "cat runs"]
    output = invoke_command(
        "evaluate",
        saved_model_directory,
        "c",
        "--json",
        c_en=sources,
        c_fr=translator.translate(sources),
    )
    assert json.loads(output)["en-fr"]["chrf"] == pytest.approx(100)


@pytest.mark.parametrize("command", ["{embed} < t.en", "cat t.en | {embed}"])
def test_embed_does_not_overwrite_its_input(saved_model_directory, run_program, tmp_path, command):
    (tmp_path / "t.en").write_text("A dog runs.\n")
    script = command.format(embed=f"backwords embed {saved_model_directory} --output t.en")
    result = run_program("sh", "-c", script, cwd=tmp_path, expected_status=1)
    assert result.stderr.startswith("error: --output t.en ")
    assert (tmp_path / "t.en").read_text() == "A dog runs.\n"


@pytest.mark.parametrize(
    ("option", "message"),
    [("--pair=english", "--pair cannot be english"), ("--encoding=hex", "cannot be 'hex'")],
)
def test_evaluate_rejects_invalid_option(saved_model_directory, invoke_command, option, message):
    with pytest.raises(InputError, match=message):
        invoke_command(
            "evaluate", saved_model_directory, "c", option, c_en=["a cat"], c_fr=["un chat"]
        )
