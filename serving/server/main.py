"""The server's start-up and shutdown."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Iterable

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tensorflow_serving.apis.model_service_pb2_grpc import add_ModelServiceServicer_to_server
from tensorflow_serving.apis.prediction_service_pb2_grpc import (
    add_PredictionServiceServicer_to_server,
)

from backwords.serving.protocol import MAX_REQUEST_BYTES, is_loopback_host
from backwords.serving.server.allowed_hosts import parse_allowed_hosts
from backwords.serving.server.grpc_api import GrpcApi
from backwords.serving.server.model_service import ModelService
from backwords.serving.server.rest_api import RestApi
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.system import get_cpu_count

DRAIN_TIMEOUT_SECONDS = 25  # within the 30 that Kubernetes grants after SIGTERM
GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # otherwise a second server would silently share the port
]


def run_server(
    model_path: str,
    *,
    host: str = "127.0.0.1",
    port: int = 8500,
    rest_port: int = 8501,
    allowed_hosts: Iterable[str] = (),
) -> None:
    """Serve `model_path` on `host` until SIGTERM or SIGINT: gRPC on `port`, REST on `rest_port`.

    `model_path` is a work directory, a base path or a version's directory. If `host` is loopback
    or `allowed_hosts` is not empty, REST rejects other names in the Host and Origin headers.
    """
    allowed_names = parse_allowed_hosts(allowed_hosts)
    service = ModelService(model_path)
    # The ports are bound before the model is loaded, so that a conflict is reported at once.
    with _bind_socket(host, rest_port, "--rest-port") as rest_socket:
        _bind_socket(host, port, "--port").close()  # gRPC's own error gives no reason
        validates_hosts = allowed_names or is_loopback_host(rest_socket.getsockname()[0])
        rest_api = RestApi(service, allowed_names | {host.lower()} if validates_hosts else None)
        # A search occupies an inter-op thread until it ends. With fewer threads than workers, a
        # small request could wait inside TensorFlow for a large one.
        thread_count = max(service.scheduler.worker_count, get_cpu_count())
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(thread_count))
        asyncio.run(
            _serve_until_signal(
                service, rest_api=rest_api, rest_socket=rest_socket, host=host, port=port
            )
        )


async def _serve_until_signal(
    service: ModelService, *, rest_api: RestApi, rest_socket: socket.socket, host: str, port: int
) -> None:
    grpc_server = grpc.aio.server(options=GRPC_OPTIONS)
    try:
        port = grpc_server.add_insecure_port(_format_address(host, port))
    except RuntimeError as error:
        raise InputError(f"Cannot listen on {_format_address(host, port)}.") from error
    version_manager = service.version_manager
    await version_manager.load_initial_version()
    health_servicer = await _start_grpc(grpc_server, service)
    rest_runner = await _start_rest(rest_socket, rest_api)
    stop_event = _install_signal_handlers()
    print(
        f"Serving version {version_manager.current.number} at "
        f"grpc://{_format_address(host, port)}/{service.name} and "
        f"http://{_format_address(host, rest_socket.getsockname()[1])}/",
        file=sys.stderr,
        flush=True,
    )
    polling_task = asyncio.create_task(version_manager.poll_versions())
    await stop_event.wait()
    polling_task.cancel()
    await health_servicer.enter_graceful_shutdown()
    await asyncio.gather(grpc_server.stop(DRAIN_TIMEOUT_SECONDS), rest_runner.cleanup())
    version_manager.current.model.close()  # also aborts a call whose client has disconnected


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind_socket(host: str, port: int, port_option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).split(" (while")[0]
        raise InputError(
            f"Cannot listen on {_format_address(host, port)}: {reason}. "
            f"Choose another {port_option} or --host."
        ) from error


async def _start_grpc(server: grpc.aio.Server, service: ModelService) -> health.aio.HealthServicer:
    grpc_api = GrpcApi(service)
    add_PredictionServiceServicer_to_server(grpc_api, server)
    add_ModelServiceServicer_to_server(grpc_api, server)
    health_servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    for name in ("PredictionService", "ModelService"):
        await health_servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    return health_servicer


async def _start_rest(rest_socket: socket.socket, rest_api: RestApi) -> web.AppRunner:
    runner = web.AppRunner(
        rest_api.create_application(),
        access_log=None,
        handler_cancellation=True,  # a disconnection cancels the request's remaining chunks
        shutdown_timeout=DRAIN_TIMEOUT_SECONDS,
    )
    await runner.setup()
    await web.SockSite(runner, rest_socket).start()
    return runner


def _install_signal_handlers() -> asyncio.Event:
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    return stop_event
