"""Stalled connections, and shutting down under load."""

import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import time

import pytest

from gofa import Gofa, GofaConfig
from gofa.serving import limits

PARTIAL_HEADERS = b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-"


@pytest.mark.parametrize("data", [b"", PARTIAL_HEADERS, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /"])
def test_connection_with_incomplete_headers_is_closed(client, monkeypatch, data):
    monkeypatch.setattr(limits, "HEADER_TIMEOUT_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", client.port), timeout=4) as connection:
        connection.sendall(data)
        assert connection.makefile("rb").read().count(b"200 OK") == data.count(b"\r\n\r\n")


def test_slow_answer_outlasts_header_timeout_and_sends_heartbeats(client, model, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.1)
    with model.backbone.lock:
        response = client.send(
            "/ask", {"question": "Describe Lola.", "max_new_tokens": 1, "stream": True}
        ).getresponse()
        assert [response.readline() for _ in range(10)] == [b": waiting\n", b"\n"] * 5
    assert json.loads(response.read().split(b"data: ")[-1])["method"] == "decoder"


def test_connection_that_stops_reading_is_aborted(serving, monkeypatch):
    monkeypatch.setattr(limits, "WRITE_TIMEOUT_SECONDS", 0.2)
    with serving() as client, socket.create_connection(("127.0.0.1", client.port), timeout=30) as connection:
        connection.sendall(b"GET /vendor/cytoscape.min.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 60)
        connection.recv(1)
        deadline = time.monotonic() + 8  # before the header timeout
        while client.server.server_state.connections:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        assert client.server.server_state.total_requests < 60


def test_shutdown_within_grace_period_finishes_open_request(serving, model):
    with serving() as client:
        with model.backbone.lock:
            connection = client.send("/ask", {"question": "Describe Lola.", "max_new_tokens": 1})
            client.wait_for_open(1)
            client.server.should_exit = True
            while not client.server.started or client.server.servers[0].is_serving():
                time.sleep(0.01)
        assert connection.getresponse().status == 200


@pytest.mark.slow
def test_serve_command_on_sigterm_with_forty_requests_sends_json_errors(tmp_path):
    Gofa.create(GofaConfig("random:tiny", max_length=16, sentence_encoder=None)).save_pretrained(tmp_path / "tuned")
    command = [
        sys.executable,
        "-m",
        "gofa",
        "serve",
        tmp_path / "tuned",
        "gofa-films",
        "--port",
        "0",
        "--max-batch",
        "2",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(int(match[1]) for line in process.stderr if (match := re.match(r"Serving on \S+:(\d+)", line)))

            def send_request(path, body=None):
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request("POST" if body else "GET", path, body and json.dumps(body))
                return connection

            model_info = json.load(send_request("/v1/models/any").getresponse())
            assert (model_info["id"], model_info["graph"]["name"]) == ("tuned", "gofa-films")
            body = {"question": "Describe Paper Moons.", "max_new_tokens": 1024}
            connections = [send_request("/ask", body | {"stream": index % 2 == 0}) for index in range(40)]
            stalled = socket.create_connection(("127.0.0.1", port), timeout=60)
            stalled.sendall(PARTIAL_HEADERS + b"Length: 9\r\n\r\n{")
            while json.load(send_request("/health").getresponse())["requests"] < 30:
                time.sleep(0.01)
            process.send_signal(signal.SIGTERM)
            outcomes = set()
            for response in (connection.getresponse() for connection in connections):
                last_event = json.loads(response.read().split(b"\n\ndata: ")[-1].removeprefix(b"data: "))
                outcomes.add((response.status, last_event["error"]["message"] if "error" in last_event else "answer"))
            errors = {(status, "the server is shutting down") for status in (200, 503)}
            assert outcomes - {(200, "answer")} == errors
            assert (stalled.recv(1), process.wait(60), process.stderr.read()) == (b"", 0, "")
        finally:
            process.kill()
