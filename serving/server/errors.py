"""The error with which a request is rejected, over either protocol."""

from grpc import StatusCode

HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
# As in TF Serving: gRPC sends the message in a header, and clients drop a large header.
MAX_MESSAGE_BYTES = 1024


class RequestError(Exception):
    """Rejects a request with `message` and the gRPC status `code`."""

    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        encoded = message.encode(errors="replace")
        suffix = "...TRUNCATED" if len(encoded) > MAX_MESSAGE_BYTES else ""
        super().__init__(encoded[:MAX_MESSAGE_BYTES].decode(errors="ignore") + suffix)
        self.code = code

    @property
    def http_status(self) -> int:
        """The HTTP status that corresponds to `code`."""
        return HTTP_STATUSES.get(self.code, 500)
