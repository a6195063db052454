import socket

import pytest

from gofa import GofaError
from gofa.serving.access import AccessPolicy, HttpError

KEY = "a-key-of-some-length"
QUESTION = {"question": "Who is Lola directed by?"}


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv("GOFA_API_KEY", raising=False)


@pytest.mark.parametrize(
    "options",
    [["--host", host] for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.invalid")]
    + [["--allow-host", "graph.invalid"]],
)
def test_serve_on_external_host_without_key_is_refused(gofa_command, monkeypatch, options):
    monkeypatch.setattr(AccessPolicy, "listen", lambda *_: pytest.fail("it would have listened"))
    with pytest.raises(SystemExit, match="needs a key: set GOFA_API_KEY"):
        gofa_command("serve", "no-model", "no-graph", *options)


def test_access_policy_on_external_host_requires_key():
    access = AccessPolicy("192.0.2.1", KEY)  # this opens no socket
    access.check_request({"host": "graph.invalid", "authorization": f"Bearer {KEY}"}, needs_key=True)
    with pytest.raises(HttpError, match="key is missing"):
        access.check_request({"host": "localhost"}, needs_key=True)
    for weak in ("", "short", "with spaces " * 3):
        with pytest.raises(GofaError, match="16 or more"):
            AccessPolicy("192.0.2.1", weak)


def test_loopback_server_with_foreign_host_or_origin_rejects_request(client):
    for name in ("localhost", f"LOCALHOST:{client.port}", f"[::1]:{client.port}", "[::1]"):
        assert client.call("/ask", QUESTION, Host=name, Origin=f"http://{name}")[0] == 200
    for name in ("other.invalid", f"localhost.other.invalid:{client.port}", "127.0.0.1.invalid", ""):
        assert client.call("/ask", QUESTION, Host=name)[0] == 421
        assert client.call("/", Host=name)[0] == client.call("/nothing", Host=name)[0] == 421
    for origin in ("http://other.invalid", "null", "http://127.0.0.1:1"):
        assert client.call("/ask", QUESTION, Origin=origin)[0] == 403


def test_server_with_key_protects_all_but_public_paths(serving):
    with serving(key=KEY, allowed_hosts=["graph.invalid"]) as client:
        for path, body in (
            ("/ask", QUESTION),
            ("/embed", {}),
            ("/v1/chat/completions", {}),
            ("/v1/models", None),
            ("/graph", None),
            ("/graph/search?text=a", None),
        ):
            for headers in ({}, {"Authorization": f"Bearer {KEY}x"}, {"Authorization": "Bearer é"}):
                assert client.call(path, body, **headers)[0] == 401
        assert client.call("/ask", QUESTION, Authorization=f"Bearer {KEY}", Host="graph.invalid")[0] == 200
        assert client.call("/health")[0] == client.send("/").getresponse().status == 200


def test_serve_on_used_port_fails_before_loading(gofa_command):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="cannot listen on 127"):
        gofa_command("serve", "no-model", "no-graph", "--port", taken.getsockname()[1])
