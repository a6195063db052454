import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gofa import Graph
from gofa.data.source import open_graph
from gofa.model.decoding.continuous_batching import ContinuousBatcher
from gofa.serving import engine, limits

OPEN = "Describe Lola."


def test_ask_for_each_method_matches_library(client, model, films):
    for keywords in (
        {"question": OPEN, "max_new_tokens": 6},
        {"question": "Who is Lola directed by?"},
        {"question": "Which is it?", "about": "nantes", "choices": ["a city", "a film"]},
    ):
        expected = model.ask(films, **keywords).to_dict()
        assert {key: value for key, value in client.ask(**keywords).items() if key != "is_truncated"} == expected | {
            "probabilities": pytest.approx(expected["probabilities"])
        }


def test_embed_with_concurrent_clients_matches_library(serving, model):
    papers = open_graph("generated:citations")
    lists = [[f"paper-{n}" for n in range(start, start + count)] for start, count in ((0, 40), (7, 1), (50, 3))]
    with serving(papers, settings={"hops": 1}) as client, ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda ids: client.call("/embed", {"nodes": ids})[1], lists))
    for ids, reply in zip(lists, replies, strict=True):
        assert reply["nodes"] == ids
        torch.testing.assert_close(torch.tensor(reply["vectors"]), model.embed(papers, ids, hops=1))


@pytest.mark.slow
def test_ask_with_sixteen_clients_matches_one_client(serving, model, monkeypatch):
    bodies = [{"question": f"Describe paper-{n}.", "max_new_tokens": 8 + n} for n in range(16)]
    for body in bodies[::4]:
        body["choices"] = ["glaciers", "bees"]
    sizes, step = [], ContinuousBatcher.step
    monkeypatch.setattr(ContinuousBatcher, "step", lambda pool: sizes.append(len(tokens := step(pool))) or tokens)
    with serving(open_graph("generated:citations"), settings={"hops": 1}, max_batch=8) as client:
        alone = [client.ask(**body) for body in bodies]
        num_steps = len(sizes)
        with model.backbone.lock:
            connections = [client.send("/ask", body) for body in bodies]
            client.wait_for_open(16)
        together = [json.loads(connection.getresponse().read()) for connection in connections]
    assert together == [reply | {"probabilities": pytest.approx(reply["probabilities"], abs=1e-5)} for reply in alone]
    assert len({reply["answer"] for reply in alone}) > 8
    assert max(sizes) == 8 and len(sizes) - num_steps < num_steps / 3


def test_short_request_during_long_generation_is_not_blocked(client, script):
    gate = script("It is a sad old love film. It is " + "very " * 180, released=43)
    long = client.send("/ask", {"question": OPEN, "max_new_tokens": 1000, "stream": True})
    response = long.getresponse()
    assert json.loads(response.readline().removeprefix(b"data: "))["text"] == "It is a sad old love film."
    while not gate._cond._waiters:  # or the short one could be over before it is seen to be open
        time.sleep(0.005)
    short = client.send("/ask", {"question": "Who is Lola directed by?"})
    client.wait_for_open(2)
    gate.release(30)
    assert json.loads(short.getresponse().read())["ids"] == ["demy"]
    client.wait_for_open(1)
    long.close()
    client.wait_for_open(0)
    gate.release(100)
    assert client.ask(question=OPEN, max_new_tokens=2)["answer"]
    assert not client.engine._decoding and gate._value > 90


def test_server_with_full_queue_returns_429(serving, model):
    with serving(max_queue=3) as client:
        with model.backbone.lock:
            connections = [client.send("/ask", {"question": OPEN, "max_new_tokens": 2}) for _ in range(3)]
            client.wait_for_open(3)
            refused = client.send("/embed", {"nodes": "lola"}).getresponse()
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
            assert client.call("/health") == (200, {"status": "ok", "requests": 3})
            for connection in connections[:2]:
                connection.close()
            client.wait_for_open(1)
        assert json.loads(connections[2].getresponse().read()) == client.ask(question=OPEN, max_new_tokens=2)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/ask", "{", 400, "Invalid JSON"),
        ("/ask", b"\xff\xfe", 400, "Invalid JSON"),
        ("/ask", "[" * 5000, 400, "Invalid JSON"),
        ("/ask", '{"question": "\\ud800?"}', 400, "Invalid JSON"),
        ("/ask", "[]", 400, "object"),
        ("/ask", {}, 400, "give a question"),
        ("/ask", {"question": " "}, 400, "must be some text"),
        ("/ask", {"question": 5}, 400, "question: "),
        ("/ask", {"question": OPEN, "wording": "some.yaml"}, 400, "wording: not supported"),
        ("/ask", {"question": OPEN, "about": ["nobody"], "stream": True}, 400, "nobody"),
        ("/ask", {"question": OPEN, "choices": ["one"]}, 400, "two or more"),
        ("/ask", {"question": OPEN, "part": "x"}, 400, "has the id 'x'"),
        ("/ask", {"about": "lola"}, 400, "records no task"),
        ("/ask", {"question": OPEN, "max_new_tokens": 0}, 400, "max_new_tokens: "),
        ("/ask", {"question": OPEN, "max_new_tokens": 1025}, 400, "1024"),
        ("/ask", {"question": OPEN, "choices": ["x" * 900] * 18}, 400, "choices together"),
        ("/ask", {"question": "x" * 16_001}, 400, "16000"),
        ("/ask", {"question": "x" * 1_100_000}, 413, "1,048,576 bytes"),
        ("/ask", [b" " * 350_000] * 3, 413, "1,048,576 bytes"),
        ("/embed", {"nodes": []}, 400, "at least 1"),
        ("/embed", {"nodes": ["lola"] * 257}, 400, "at most 256"),
        ("/embed", {"nodes": ["lola", 17]}, 400, "17"),
        ("/graph/search?text=%20", None, 400, "text: "),
        ("/graph/neighbors?id=nobody", None, 400, "no node 'nobody'"),
        ("/graph/neighbors?id=lola&offset=-1", None, 400, "offset: "),
        ("/v1/embeddings", {}, 404, "The endpoints are"),
        ("/ask", None, 405, "The endpoints are"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_returns_cause_and_server_continues(client, path, body, status, message):
    got, reply = client.call(path, body)
    assert got == status and message in reply["error"]["message"]
    assert client.ask(question="Who is Lola directed by?")["ids"] == ["demy"]


def test_ask_at_context_limit_truncates_or_refuses(client, model, monkeypatch):
    body = {"messages": [{"role": "user", "content": OPEN}], "max_tokens": 9}
    length = client.call("/v1/chat/completions", body)[1]["usage"]["prompt_tokens"]
    for owner in (model.backbone, model.sample_tokenizer):
        monkeypatch.setattr(owner, "max_positions", length + 2)
    reply = client.call("/v1/chat/completions", body)[1]
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (3, "length")
    status, reply = client.call("/ask", {"question": OPEN + " Please." * 9})
    assert status == 400 and "the backbone reads at most" in reply["error"]["message"]


def test_body_too_large_or_slow_is_rejected_early(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.05)
    for length, status in ((10**12, b"413"), (100, b"408")):
        with socket.create_connection(("127.0.0.1", client.port), 30) as raw:
            raw.sendall(b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{" % length)
            assert raw.recv(100).split()[1] == status


def test_failing_job_in_batch_fails_alone(client, model, monkeypatch, caplog):
    build_answers = engine.build_answers

    def build_or_fail(model, requests, *others):
        if any("Why" in request.draft.root.truth.question for request in requests):
            raise RuntimeError("/secret/path")
        return build_answers(model, requests, *others)

    monkeypatch.setattr(engine, "build_answers", build_or_fail)
    with client.engine._condition:  # so that they are taken in together
        sent = [client.send("/ask", {"question": q, "about": "lola", "choices": ["a", "b"]}) for q in ("Why?", "How?")]
    bad, good = (connection.getresponse() for connection in sent)
    assert (bad.status, good.status) == (500, 200)
    assert b"secret" not in bad.read() and "/secret/path" in caplog.text


def test_failing_decoding_step_fails_active_jobs_only(client, monkeypatch):
    expected = client.ask(question=OPEN, max_new_tokens=4)
    with monkeypatch.context() as patch:
        patch.setattr(ContinuousBatcher, "step", lambda pool: 1 / 0)
        assert client.call("/ask", {"question": OPEN})[0] == 500
    assert client.ask(question=OPEN, max_new_tokens=4) == expected


def test_ask_with_graph_returns_evidence_subgraph(client):
    drawn = client.ask(question="Who is Vagabond directed by?", graph=True)["graph"]
    assert [(node["id"], node["role"]) for node in drawn["nodes"]] == [("vagabond", "asked"), ("varda", "answer")]
    assert drawn["edges"] == [{"source": "vagabond", "target": "varda", "text": "directed by"}]


def test_evidence_graph_with_held_out_links_omits_them(serving):
    nodes = [{"id": name, "text": f"The story of {name} and its many harbours"} for name in "abc"]
    edges = [("a", "b", "train"), ("b", "c", "train"), ("a", "c", "test")]
    graph = Graph.from_records(nodes, [dict(zip(("source", "target", "split"), e, strict=True)) for e in edges])
    with serving(graph) as client:
        drawn = client.ask(question="Which?", about=["a", "b", "c"], choices=["x", "y"], graph=True)["graph"]
    assert {"".join(sorted(edge["source"] + edge["target"])) for edge in drawn["edges"]} == {"ab", "bc"}
