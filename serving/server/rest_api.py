"""The REST port: TF Serving's API, the metrics and the web page."""

import asyncio
import html
import inspect
import re
from functools import partial
from importlib import resources
from typing import Any
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.json_format import MessageToDict
from grpc import StatusCode
from prometheus_client import generate_latest
from tensorflow_serving.apis.model_pb2 import ModelSpec

from backwords.serving.protocol import MAX_REQUEST_BYTES
from backwords.serving.server.allowed_hosts import validate_headers
from backwords.serving.server.errors import RequestError
from backwords.serving.server.json_tensors import decode_request
from backwords.serving.server.model_service import REQUEST_TOO_LARGE_MESSAGE, ModelService

REST_TIMEOUT_SECONDS = 30  # TF Serving's default; a gRPC client sets its own deadline
MODEL_PATH_PATTERN = (
    r"/v1/models(?:/(?P<name>[^/:]+))?"
    r"(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
)
PATH_PATTERNS_BY_METHOD = {
    "POST": re.compile(MODEL_PATH_PATTERN + ":predict", re.IGNORECASE),
    "GET": re.compile(MODEL_PATH_PATTERN + "(?P<metadata>/metadata)?", re.IGNORECASE),
}
# protobuf 5 renamed the option that prints fields with default values.
PRINT_DEFAULTS_OPTION = next(
    option
    for option in ("always_print_fields_with_no_presence", "including_default_value_fields")
    if option in inspect.signature(MessageToDict).parameters
)


class RestApi:
    """Serves `service` over HTTP.

    `allowed_hosts` are the names that Host and Origin may contain besides loopback. With None,
    those headers are not validated.
    """

    def __init__(self, service: ModelService, allowed_hosts: set[str] | None) -> None:
        self._service = service
        self._allowed_hosts = allowed_hosts

    def create_application(self) -> web.Application:
        """Return the aiohttp application with all routes."""
        application = web.Application(
            client_max_size=MAX_REQUEST_BYTES, middlewares=[self._handle_request]
        )
        application.router.add_get("/", self._get_page)
        application.router.add_get("/monitoring/prometheus/metrics", self._get_metrics)
        application.router.add_route("*", "/v1/{rest:.*}", self._route_api_request)
        return application

    @web.middleware
    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if self._allowed_hosts is not None:
                validate_headers(request, self._allowed_hosts)
            return await handler(request)
        except RequestError as error:
            return web.json_response({"error": str(error)}, status=error.http_status)
        except web.HTTPRequestEntityTooLarge as error:
            return web.json_response({"error": REQUEST_TOO_LARGE_MESSAGE}, status=error.status)

    async def _get_page(self, request: web.Request) -> web.Response:
        page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        name = self._service.name
        page = page.replace("{{path}}", quote(name)).replace("{{name}}", html.escape(name))
        return web.Response(text=page, content_type="text/html")

    async def _get_metrics(self, request: web.Request) -> web.Response:
        body = generate_latest(self._service.metrics.registry)
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def _route_api_request(self, request: web.Request) -> web.Response:
        pattern = PATH_PATTERNS_BY_METHOD.get(request.method)
        match = pattern.fullmatch(request.rel_url.raw_path) if pattern else None
        if match is None:
            raise RequestError(f"Malformed request: {request.method} {request.raw_path}")
        spec = _create_model_spec(match)
        if request.method == "POST":
            body = await request.read()
            with self._service.metrics.record_request("REST"):
                return web.json_response(text=await self._predict(spec, body))
        if not match["metadata"]:
            return web.json_response(_convert_to_json(self._service.get_status(spec)))
        resolved_spec, signatures = self._service.get_metadata(spec)
        return web.json_response(
            {
                "model_spec": _convert_to_json(resolved_spec),
                "metadata": {"signature_def": _convert_to_json(signatures)},
            }
        )

    async def _predict(self, spec: ModelSpec, body: bytes) -> str:
        try:
            async with asyncio.timeout(REST_TIMEOUT_SECONDS):
                return await self._service.predict(spec, len(body), partial(decode_request, body))
        except TimeoutError as error:
            message = f"Timed out after {REST_TIMEOUT_SECONDS} seconds. Send fewer lines."
            raise RequestError(message, StatusCode.DEADLINE_EXCEEDED) from error


def _create_model_spec(match: re.Match[str]) -> ModelSpec:
    if not match["name"]:
        raise RequestError("Missing model name in request.")
    spec = ModelSpec(name=unquote(match["name"]))
    if match["version"]:
        spec.version.value = int(match["version"])
    if match["label"]:
        spec.version_label = unquote(match["label"])
    return spec


def _convert_to_json(message: Any) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, **{PRINT_DEFAULTS_OPTION: True})
