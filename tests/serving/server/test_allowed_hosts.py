import pytest

from backwords.serving.server.allowed_hosts import parse_allowed_hosts
from backwords.trainer.utils.errors import InputError

BODY = {"inputs": ["dog"]}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:8501", "Origin": "http://localhost:8501"},
        {"Host": "LOCALHOST."},
        {"Host": "[::1]:8501", "Origin": "http://[::1]:8501"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Host": "mt.example.org", "Origin": "https://mt.example.org"},
        {"Host": "proxy.example.org:8443"},
    ],
    ids=str,
)
def test_loopback_and_allowed_names_are_accepted(embedded_server, headers):
    status, _ = embedded_server.call_rest(":predict", BODY, headers)
    assert status == 200


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("Host", "other.example.org"),
        ("Host", "localhost.example.org:8501"),
        ("Host", "127.0.0.1.example.org"),
        ("Host", "sub.mt.example.org"),
        ("Host", "other.example.org@localhost"),
        ("Host", "0.0.0.0:8501"),
        ("Origin", "http://other.example.org"),
        ("Origin", "http://192.0.2.1"),
        ("Origin", "null"),
    ],
)
def test_foreign_host_or_origin_is_rejected(embedded_server, header, value):
    status, body = embedded_server.call_rest(":predict", BODY, {header: value})
    assert status == 403
    assert f"{header} header {value!r}" in body["error"]


def test_foreign_host_is_rejected_by_default_on_every_route(start_server, workdir):
    with start_server(workdir) as server:
        for path in ("/", "/monitoring/prometheus/metrics", "/v1/models/en-fr/metadata"):
            assert server.send_http(path)[0] == 200
            status, text = server.send_http(path, headers={"Host": "mt.example.org:8501"})
            assert status == 403
            assert "--allowed-host mt.example.org" in text


def test_allowed_hosts_are_normalized():
    values = ["MT.example.org.", "proxy:8443", "2001:db8::1", "[2001:db8::2]:80"]
    assert parse_allowed_hosts(values) == {"mt.example.org", "proxy", "2001:db8::1", "2001:db8::2"}


@pytest.mark.parametrize("value", ["", "*", "https://mt.example.org", "mt.example.org/path"])
def test_invalid_allowed_host_is_named_in_error(value):
    with pytest.raises(InputError, match=r"--allowed-host .* is not a host name"):
        parse_allowed_hosts([value])
