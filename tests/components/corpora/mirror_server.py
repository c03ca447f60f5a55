"""A local HTTP server with injectable failures, and builders of the archives that it serves."""

import gzip
import hashlib
import io
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


def create_tar(members, mode="w:gz"):
    """Return a tar file of `members`, a map from name to content. `.gz` members are compressed."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            data = gzip.compress(content) if name.endswith(".gz") else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def create_members(pattern, english, french):
    """Return one-line English and French members, named by formatting `pattern`."""
    return {pattern.format("en"): english + b"\n", pattern.format("fr"): french + b"\n"}


class MirrorServer(HTTPServer):
    """Serves `files` on 127.0.0.1, and applies one item of `failures` to each request."""

    def __init__(self, checksums_path):
        super().__init__(("127.0.0.1", 0), MirrorRequestHandler)
        self.files = {}  # content by URL path
        self.failures = []  # "unavailable", "truncated" or "range ignored"
        self.request_offsets = []  # the first byte that each request asked for
        self.checksums_path = checksums_path
        checksums_path.touch()

    def publish_file(self, url_path, content):
        """Serve `content` at `url_path`, and record its checksum."""
        self.files[url_path] = content
        with self.checksums_path.open("a") as file:
            print(hashlib.sha256(content).hexdigest(), "", Path(url_path).name, file=file)


class MirrorRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        mirror.request_offsets.append(offset)
        failure = mirror.failures.pop(0) if mirror.failures else None
        if failure == "unavailable" or self.path not in mirror.files:
            self.send_error(503 if failure else 404)
            return
        offset = 0 if failure == "range ignored" else offset
        body = mirror.files[self.path][offset:]
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if failure == "truncated" else body)

    def log_message(self, *_):
        pass
