import bz2
import gzip
import lzma
import threading
from collections import Counter

import pytest

from backwords.components.corpora import download, read_corpus
from tests.components.corpora.mirror_server import MirrorServer

COMPRESSORS = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory for property tests, which overwrite the same files with each example."""
    return tmp_path_factory.mktemp("examples")


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes, compressed by extension, and returns the path."""

    def write_file(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode(encoding) if isinstance(content, str) else content
        path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(data))
        return str(path)

    return write_file


@pytest.fixture(scope="session")
def read_pairs():
    """A function that returns all (source, target) pairs of a corpus."""

    def read_pairs(corpus, languages=("en", "fr"), encoding="utf-8"):
        blocks = read_corpus(str(corpus), languages, encoding)
        return [pair for block in blocks for pair in zip(block.sources, block.targets, strict=True)]

    return read_pairs


@pytest.fixture(scope="session")
def count_skipped():
    """A function that counts the skipped entries of an English-French corpus by reason."""

    def count_skipped(corpus):
        blocks = read_corpus(str(corpus), ("en", "fr"))
        return sum((Counter(block.skipped) for block in blocks), Counter())

    return count_skipped


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server to which all downloads are redirected, with an empty cache."""
    server = MirrorServer(tmp_path / "SHA256SUMS")
    monkeypatch.setenv("BACKWORDS_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("BACKWORDS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BACKWORDS_CHECKSUMS", str(server.checksums_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
