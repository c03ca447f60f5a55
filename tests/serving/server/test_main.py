import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from backwords.serving.server.main import run_server
from backwords.trainer.utils.errors import InputError


@pytest.mark.parametrize("option", ["port", "rest_port"])
def test_port_conflict_error_names_option(saved_model_directory, option):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}: .* in use.* --{option.replace('_', '-')} "):
            run_server(str(saved_model_directory), **{"port": 0, "rest_port": 0, option: port})


def test_grpc_address_is_rejected_as_model_path():
    with pytest.raises(InputError, match="is a server's address"):
        run_server("grpc://127.0.0.1:8500/en-fr")


def test_no_request_fails_during_version_changes_or_sigterm(
    start_server, saved_model_directory, tmp_path
):
    stop_event = threading.Event()
    responding_versions = set()

    def push_version(number, *ignored_patterns):
        ignore = shutil.ignore_patterns(*ignored_patterns)
        shutil.copytree(saved_model_directory, tmp_path / "staging", ignore=ignore)
        (tmp_path / "staging").rename(tmp_path / str(number))

    def send_requests(line_count):
        while not stop_event.wait(0.01):
            response = server.predict(text=["A dog runs."] * line_count)
            responding_versions.add(response.model_spec.version.value)

    def get_status(number):
        _, body = server.call_rest(f"/versions/{number}")
        return body.get("model_version_status", [{}])[0]

    def count_queued_lines():
        return server.get_metric("backwords_queued_sentences")

    push_version(1)
    with start_server(tmp_path) as server, ThreadPoolExecutor(2) as pool:
        # The larger request has several chunks, between which its version must stay loaded.
        clients = [pool.submit(send_requests, line_count) for line_count in (1, 200)]
        try:
            push_version(2, "variables.data*")
            server.wait_until(lambda: get_status(2).get("state") == "END")
            push_version(3)
            server.wait_until(lambda: get_status(1).get("state") == "END")
            server.wait_until(lambda: 3 in responding_versions)
        finally:
            stop_event.set()
        assert [client.exception() for client in clients] == [None, None]
        assert responding_versions == {1, 3}
        assert get_status(2)["status"]["error_code"] != "OK"

        # Only the REST request has an odd number of lines, so the metric shows its arrival.
        line = "dog runs " * 20
        slow_request = server.create_request(text=[line] * 16)
        calls = [server.prediction_stub.Predict.future(slow_request) for _ in range(12)]
        calls[0].result()
        rest_call = pool.submit(server.call_rest, ":predict", {"inputs": [line] * 33})
        server.wait_until(lambda: count_queued_lines() % 2 or rest_call.done())
        server.process.terminate()
        assert {len(call.result().outputs["status"].int_val) for call in calls} == {16}
        assert rest_call.result()[0] == 200
        assert server.process.wait() == 0
