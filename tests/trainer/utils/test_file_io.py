import subprocess
import sys
from pathlib import Path

from backwords.trainer.utils.directories import scratch_directory
from backwords.trainer.utils.file_io import get_temporary_path, remove_path, write_atomically

KILLED_WRITER = """
import os, pathlib, sys
from backwords.trainer.utils.directories import scratch_directory

with scratch_directory(sys.argv[1], "staging") as path:
    pathlib.Path(path).write_text("incomplete")
    os._exit(0)
"""


def test_atomic_write_reclaims_only_its_own_temporary_file(tmp_path):
    path = str(tmp_path / "report.html")
    Path(f"{path}.partial").write_text("user data")
    Path(get_temporary_path(path)).write_text("incomplete")
    write_atomically(path, "complete")
    contents = {entry.name: entry.read_text() for entry in tmp_path.iterdir()}
    assert contents == {"report.html": "complete", "report.html.partial": "user data"}


def test_remove_does_not_follow_links(tmp_path):
    for name in ("target", "tree"):
        (tmp_path / name).mkdir()
    (tmp_path / "target/data").touch()
    for name in ("link", "tree/link"):
        (tmp_path / name).symlink_to(tmp_path / "target")
    remove_path(str(tmp_path / "link"))
    remove_path(str(tmp_path / "tree"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "target"]


def test_scratch_directory_of_a_killed_process_is_reclaimed(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path], check=True)
    (abandoned,) = tmp_path.iterdir()
    with scratch_directory(str(tmp_path), "trash"):
        assert abandoned.exists()
    with scratch_directory(str(tmp_path), "staging"):
        assert not abandoned.exists()
    assert list(tmp_path.iterdir()) == []
