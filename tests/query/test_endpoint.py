"""A query model behind a mock OpenAI-compatible server on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gofa import GofaError
from gofa.query.endpoint import API_KEY_VARIABLE, EndpointQueryModel
from gofa.query.requests import QueryRequest

COUNT = "SELECT count(*) FROM product"


class MockHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        status, reply = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.requests, server.address = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def build_reply(text, tokens=None):
    logprobs = tokens and {"content": [{"token": token, "logprob": value} for token, value in tokens]}
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop", "logprobs": logprobs}]}


def answer_count(address, shop):
    return EndpointQueryModel(address).answer([QueryRequest(shop, "How many products?")])[0].candidate


def test_endpoint_without_model_name_uses_only_served_model(server, shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unrelated")
    tokens = [("Perhaps ", -9.0), ("```sql\n", -9.0), (COUNT, 0.0), ("\n```", -9.0)]
    server.replies = [(200, {"data": [{"id": "coder"}]}), build_reply("".join(t for t, _ in tokens), tokens)]
    candidate = answer_count(server.address, shop)
    assert (candidate.text, candidate.probability) == ("4", 1.0)
    assert [request[:2] for request in server.requests] == [("/v1/models", None), ("/v1/chat/completions", None)]
    assert server.requests[1][2]["model"] == "coder"


@pytest.mark.parametrize(
    ("second", "status"), [(f"{COUNT} p", "answered"), (f"{COUNT} WHERE price > 2", "unsupported")]
)
def test_endpoint_without_logprobs_requires_two_equal_results(server, shop, monkeypatch, second, status):
    monkeypatch.setenv(API_KEY_VARIABLE, "key")
    server.replies = [(400, {"error": "logprobs is unsupported"}), build_reply(COUNT), build_reply(second)]
    assert answer_count(f"{server.address}#a/b", shop).status == status
    assert {(key, body["model"]) for _, key, body in server.requests} == {("Bearer key", "a/b")}


@pytest.mark.parametrize(
    ("suffix", "reply", "message"),
    [
        ("#m", (500, "overloaded"), "returned 500"),
        ("#m", (307, ""), "returned 307"),
        ("#m", (200, {"choices": []}), "did not return a chat completion"),
        ("", (200, {"data": [{"id": "a"}, {"id": "b"}]}), "the server has a, b"),
    ],
)
def test_endpoint_with_invalid_reply_raises(server, shop, suffix, reply, message):
    server.replies = [reply]
    with pytest.raises(GofaError, match=message):
        answer_count(server.address + suffix, shop)
    assert len(server.requests) == 1
