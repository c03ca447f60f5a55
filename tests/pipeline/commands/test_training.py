import sys

import pytest

from backwords.trainer.utils.errors import InputError


def test_help_and_config_error_do_not_import_tensorflow(run_program):
    profiling_env = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert "tensorflow" not in run_program("backwords", "--help", env=profiling_env).stderr
    stderr = run_program(
        "backwords", "run", "--set", "layers=2", env=profiling_env, expected_status=1
    ).stderr
    assert "tensorflow" not in stderr
    assert stderr.endswith("error: There is no setting `layers`. The nearest is `model.layers`.\n")


def test_unequal_line_counts_give_one_error_message(run_program, tmp_path):
    (tmp_path / "train.en").write_text("".join(f"cat {n}\n" for n in range(20_001)))
    (tmp_path / "train.fr").write_text("".join(f"chat {n}\n" for n in range(20_000)))
    result = run_program(
        "backwords", "run", "--pair=en-fr", "--train=train", cwd=tmp_path, expected_status=1
    )
    assert result.stderr == (
        f"error: {tmp_path}/train.en has 20001 lines but {tmp_path}/train.fr has 20000. "
        "Each line needs its translation on the same line of the other file.\n"
    )


def test_preview_prints_kept_pairs_and_filter_statistics(invoke_command, capfd):
    rows = ["en\tfr", "a  cat\tun chat", "Do it.\tDo it.", "a cat\tun chat", "a dog\t", "yes\toui"]
    assert (
        invoke_command("preview", "c.tsv", "--pair=en-fr", c_tsv=rows)
        == "a cat\tun chat\nyes\toui\n"
    )
    statistics = capfd.readouterr().err
    for expected_text in (
        "Kept 2 of 5",
        "1 dropped: copied",
        "1 dropped: duplicate",
        "1 dropped: blank",
    ):
        assert expected_text in statistics


def test_preview_drops_swapped_pairs_without_tensorflow(create_project, run_program):
    directory = create_project() / "corpus"
    english = "She has a red bag. " * 20
    french = "Elle a un sac rouge. " * 19
    for language, line in (("en", french), ("fr", english)):
        with open(directory / f"train.{language}", "a") as file:
            print(line, file=file)
    program = (
        "import sys; sys.modules['tensorflow'] = None;"
        "from backwords.pipeline.commands import main; main()"
    )
    result = run_program(
        sys.executable, "-c", program, "preview", directory / "train", "--pair=en-fr"
    )
    assert "Kept 1,500 of 1,501 pairs.\n  1 dropped: swapped" in result.stderr


def test_init_does_not_overwrite_existing_file(invoke_command, tmp_path):
    with pytest.raises(InputError, match="exists already"):
        invoke_command("init", ".", pipeline_py=["user data"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["user data\n"]


def test_init_does_not_write_through_dangling_link(invoke_command, tmp_path):
    (tmp_path / "backwords.yaml").symlink_to("elsewhere.yaml")
    with pytest.raises(InputError, match="exists already"):
        invoke_command("init", ".")
    assert not (tmp_path / "elsewhere.yaml").exists()


def test_demo_does_not_overwrite_user_corpus(invoke_command, tmp_path):
    path = tmp_path / "phrasebook/train.fr"
    path.parent.mkdir()
    path.write_text("Un chien court.\n")
    with pytest.raises(InputError, match=r"train\.fr was not written by Backwords"):
        invoke_command("demo", "--workdir", ".")
    assert [file.read_text() for file in path.parent.iterdir()] == ["Un chien court.\n"]
