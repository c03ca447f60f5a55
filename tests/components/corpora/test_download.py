from pathlib import Path

import pytest

from backwords.components.corpora import download, list_corpus_files
from backwords.trainer.utils.errors import InputError
from tests.components.corpora.mirror_server import create_members, create_tar

pytestmark = pytest.mark.usefixtures("mirror")
VALIDATION_ARCHIVE_PATH = "/wmt19/translation-task/dev.tgz"


@pytest.fixture
def validation_pairs(mirror):
    """The pairs of a `wmt14:valid` archive that is published on the mirror."""
    members = {"dev/other": bytes(400_000)} | create_members("dev/newstest2013.{}", b"yes", b"oui")
    mirror.publish_file(VALIDATION_ARCHIVE_PATH, create_tar(members, "w"))
    return [("yes", "oui")]


def test_cached_corpus_needs_neither_server_nor_archive(
    mirror, validation_pairs, read_pairs, tmp_path
):
    files = list_corpus_files("wmt14:valid", ("en", "fr"))
    assert [Path(file).name for file in files] == ["newstest2013.en", "newstest2013.fr"]
    next(tmp_path.glob("cache/*/dev.tgz")).unlink()
    assert read_pairs("wmt14:valid") == validation_pairs
    assert len(mirror.request_offsets) == 1


@pytest.mark.parametrize("failures", [["unavailable", "truncated"], ["truncated", "range ignored"]])
def test_interrupted_download_is_retried_from_its_offset(
    mirror, validation_pairs, read_pairs, failures
):
    mirror.failures = failures
    assert read_pairs("wmt14:valid") == validation_pairs
    assert mirror.request_offsets[-1] > 0


def test_next_run_resumes_download_after_retries_are_exhausted(
    mirror, validation_pairs, read_pairs
):
    mirror.failures = ["truncated"] + ["unavailable"] * (download.MAX_ATTEMPTS - 1)
    with pytest.raises(InputError, match=r"503.*again to resume"):
        read_pairs("wmt14:valid")
    assert read_pairs("wmt14:valid") == validation_pairs
    assert mirror.request_offsets[-1] > 0


def test_http_404_is_not_retried(mirror, read_pairs):
    with pytest.raises(InputError, match="404"):
        read_pairs("multi30k")
    assert len(mirror.request_offsets) == 1


def test_mirror_file_with_wrong_checksum_is_discarded(
    validation_pairs, read_pairs, monkeypatch, tmp_path
):
    assert read_pairs("wmt14:valid") == validation_pairs
    monkeypatch.delenv("BACKWORDS_CHECKSUMS")
    with pytest.raises(InputError, match="does not have the checksum sha256:7a7deccf"):
        read_pairs("wmt14:valid")
    assert not [file for file in tmp_path.glob("cache/7a7deccf*/*") if file.stat().st_size]


def test_only_requested_members_are_extracted(mirror, read_pairs, tmp_path):
    extra_members = {"../../escaped": b"x", str(tmp_path / "escaped"): b"x", "dev/escaped": b"x"}
    mirror.publish_file(
        VALIDATION_ARCHIVE_PATH,
        create_tar(extra_members | create_members("dev/newstest2013.{}", b"yes", b"oui")),
    )
    assert read_pairs("wmt14:valid") == [("yes", "oui")]
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (
            create_tar(create_members("dev/newstest2013.{}", bytes(range(256)) * 99, b"b"))[:400],
            "truncated or corrupt",
        ),
        (create_tar({"dev/newstest2013.en": b"a"}), "does not contain dev/newstest2013.fr"),
    ],
    ids=["truncated", "incomplete"],
)
def test_invalid_archive_is_rejected_on_every_run(mirror, read_pairs, archive, message):
    mirror.publish_file(VALIDATION_ARCHIVE_PATH, archive)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            read_pairs("wmt14:valid")


def test_default_cache_directory_is_user_cache_directory(monkeypatch, tmp_path):
    monkeypatch.delenv("BACKWORDS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = download.get_cache_path("http://127.0.0.1/a.tgz", "md5:0123456789abcdef0123")
    assert path == tmp_path / "backwords/0123456789abcdef/a.tgz"


def test_md5_checksum_is_verified(mirror):
    mirror.files["/a.txt"] = b"abc"
    url = "http://127.0.0.1/a.txt"
    path = download.download_file(url, "md5:900150983CD24FB0D6963F7D28E17F72")  # from RFC 1321
    assert path.read_bytes() == b"abc"
    with pytest.raises(InputError, match="does not have the checksum md5:0"):
        download.download_file(url, "md5:" + "0" * 32)
