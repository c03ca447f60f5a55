"""Exceeds each limit in a real command whose memory limit is far below the size of its input."""

import gzip
import os
import subprocess
import sys

import pytest

MIB = 1 << 20
MEMORY_LIMIT_MIB = 1200
INPUT_SIZE_MIB = 2048
# Two cores, since each thread's stack counts toward the memory limit.
MEMORY_LIMITED_PROGRAM = """
import os, resource, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv.pop(1)) << 20,) * 2)
from backwords.pipeline.commands import main
main()
"""
TMX_UNIT = '<tu><tuv lang="en"><seg>a</seg></tuv><tuv lang="fr"><seg>b</seg></tuv><!--{}--></tu>'
NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


@pytest.fixture
def run_failing_command(tmp_path):
    """Runs a subcommand under a memory limit, and asserts that it prints exactly one error."""

    def run(*arguments, memory_limit_mib=MEMORY_LIMIT_MIB, stdin=os.devnull):
        with open(stdin, "rb") as source:
            result = subprocess.run(
                [
                    sys.executable,
                    "-c",
                    MEMORY_LIMITED_PROGRAM,
                    str(memory_limit_mib),
                    *map(str, arguments),
                ],
                cwd=tmp_path,
                stdin=source,
                capture_output=True,
                text=True,
                timeout=300,
            )
        assert (result.returncode, result.stderr[:7]) == (1, "error: "), result.stderr[-2000:]
        assert result.stderr.count("\n") == 1
        return result

    return run


def write_oversized_gzip(path, prefix, repeated_text):
    block = gzip.compress((repeated_text * (MIB // len(repeated_text))).encode())
    path.write_bytes(gzip.compress(prefix.encode()) + block * INPUT_SIZE_MIB)


@pytest.mark.parametrize(
    ("name", "prefix", "repeated_text", "message"),
    [
        ("a.tsv.gz", "yes\toui\n", "a", "line 2, is longer than 1,048,576 bytes"),
        ("a.csv.gz", 'en,fr\nyes,"', "a" * 999 + "\n", "line 2, has a quote that is not closed"),
        ("a.po.gz", 'msgid ""\n', f'"{"a" * 999}"\n', "an entry of over 1,048,576 characters"),
        ("a.tmx.gz", "<tmx><tu>", "<note>a</note>", "8,388,608 bytes of XML in which no <tu> ends"),
        ("a.tmx.gz", "<tmx>", TMX_UNIT.format(" " * 9999), "expands to over 200 times its size"),
        (
            "a.tmx.gz",
            f'<!DOCTYPE tmx [<!ENTITY e0 "a">{NESTED_ENTITIES}]><tmx>',
            "&e10;",
            "multiply",
        ),
    ],
    ids=["line", "cell", "entry", "unit", "expansion", "entities"],
)
def test_corpus_exceeding_limit_is_rejected(
    run_failing_command, tmp_path, name, prefix, repeated_text, message
):
    write_oversized_gzip(tmp_path / name, prefix, repeated_text)
    assert (
        message in run_failing_command("preview", name, "--pair=en-fr", memory_limit_mib=600).stderr
    )


def test_oversized_xml_file_is_rejected_before_reading(run_failing_command, tmp_path):
    with open(tmp_path / "a.tmx", "wb") as file:
        file.truncate((1 << 40) + 1)  # a sparse file, which uses no disk space
    error = run_failing_command("preview", "a.tmx", "--pair=en-fr", memory_limit_mib=600).stderr
    os.remove(tmp_path / "a.tmx")
    assert "over 1,099,511,627,776 bytes of XML" in error


def test_overlong_line_is_rejected_and_next_line_is_translated(
    run_failing_command, saved_model_directory, tmp_path
):
    with open(tmp_path / "input", "wb") as file:
        file.seek((MEMORY_LIMIT_MIB + 100) * MIB)
        file.write(b"\na cat\n")
    result = run_failing_command("translate", saved_model_directory, stdin=tmp_path / "input")
    assert "line 1 was rejected: it exceeds the limit" in result.stderr
    assert [bool(line) for line in result.stdout.splitlines()] == [False, True]


@pytest.mark.parametrize("option", ["--beam", "--nbest"])
def test_beam_size_exceeding_limit_is_rejected(
    run_failing_command, saved_model_directory, tmp_path, option
):
    (tmp_path / "input").write_text("a cat\n")
    result = run_failing_command(
        "translate", saved_model_directory, option, 10**9, stdin=tmp_path / "input"
    )
    assert "must be from 1 to 100" in result.stderr


@pytest.mark.parametrize("length", [1, 500_000], ids=["many entries", "long entries"])
def test_nbest_list_exceeding_limit_is_rejected(
    run_failing_command, saved_model_directory, tmp_path, length
):
    (tmp_path / "source").write_text("a cat\n")
    write_oversized_gzip(tmp_path / "list.gz", "", f"0 ||| {'a' * length} ||| f= 1 ||| -1\n")
    assert (
        "list 0 exceeds the limit"
        in run_failing_command("rescore", saved_model_directory, "source", "list.gz").stderr
    )


def test_overlong_source_is_not_copied_for_each_nbest_entry(
    run_failing_command, saved_model_directory, tmp_path
):
    (tmp_path / "source").write_text("a" * 1_000_000 + "\n")
    (tmp_path / "list").write_text("0 ||| chat ||| f= 1 ||| -1\n" * 2048)
    result = run_failing_command("rescore", saved_model_directory, "source", "list")
    assert ("line 1 was rejected" in result.stderr, result.stdout) == (True, "chat\n")


def test_test_set_exceeding_limit_is_rejected(run_failing_command, saved_model_directory, tmp_path):
    write_oversized_gzip(
        tmp_path / "test.tsv.gz", "en\tfr\nyes\toui\n", f"{'a' * 9999}\t{'b' * 9999}\n"
    )
    assert (
        "or 128 MiB, the limit"
        in run_failing_command("evaluate", saved_model_directory, "test.tsv.gz").stderr
    )
