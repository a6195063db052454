import http.client
import json
import threading
import time
from contextlib import contextmanager

import pytest

from gofa import Gofa, GofaConfig, Graph
from gofa.serving.access import AccessPolicy
from gofa.serving.engine import ServingEngine
from gofa.serving.server import Server

MARKUP = '<img src=x onerror="document.title=1337"><script>document.title=1337</script>'

# A description with fewer than 4 content words is replaced by quotations, so the first sentence has 4.
LONG_TEXT = "It is a sad old love film. It has a director. It is quite old. It is well liked. It ends well."


class Client:
    def __init__(self, server, port):
        self.server, self.engine, self.port, self.url = server, server.engine, port, f"http://127.0.0.1:{port}"

    def send(self, path, body=None, **headers):
        """Returns the connection, with the request sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def call(self, path, body=None, **headers):
        response = self.send(path, body, **headers).getresponse()
        return response.status, json.loads(response.read())

    def ask(self, **body):
        status, reply = self.call("/ask", body)
        assert status == 200, reply
        return reply

    def wait_for_open(self, count):
        deadline = time.monotonic() + 30
        while self.engine.num_open != count:
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.fixture(scope="session")
def model():
    return Gofa.create(GofaConfig(backbone="random:tiny", max_length=32), dtype="float32", device="cpu")


@pytest.fixture(scope="session")
def films():
    names = ["Agnes Varda", "Jacques Demy", "Nantes", "Ixelles", "Vagabond", "Lola", "Anouk Aimee", "Paris"]
    nodes = [{"id": name.split()[-1].lower(), "text": name} for name in names]
    nodes += [{"id": "<b>odd</b>", "text": MARKUP}]
    triples = [
        ("vagabond", "directed by", "varda"),
        ("lola", "directed by", "demy"),
        ("varda", "born in", "ixelles"),
        ("demy", "born in", "nantes"),
        ("demy", "coached by", "aimee"),
        ("aimee", "born in", "paris"),
        ("<b>odd</b>", MARKUP, "lola"),
    ]
    edges = [dict(zip(("source", "text", "target"), triple, strict=True)) for triple in triples]
    return Graph.from_records(nodes, edges, directed=True)


@pytest.fixture(scope="session")
def serving(model, films):
    @contextmanager
    def serve(graph=films, key=None, allowed_hosts=(), model=model, **options):
        access, engine = AccessPolicy(key=key, allowed_hosts=allowed_hosts), ServingEngine(model, graph, **options)
        server = Server(engine, access, "tiny", "films")
        with access.listen(0) as listener:
            client = Client(server, listener.getsockname()[1])
            thread = threading.Thread(target=server.serve_on, args=(listener,))
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()

    return serve


@pytest.fixture(scope="module")
def client(serving):
    with serving() as client:
        yield client


@pytest.fixture
def script(client, model, monkeypatch):
    """`script(text)` has the decoder write `text`, a token for each release of the semaphore that it returns."""

    def set_up(text=LONG_TEXT, released=10_000):
        tokens = [*model.sample_tokenizer.encode_texts([text])[0], model.prompt_format.eos]
        gate, counts, step = threading.Semaphore(released), {}, type(client.engine._batcher).step

        def step_scripted(batcher):
            assert gate.acquire(timeout=30)
            counts.update({key: counts.get(key, -1) + 1 for key in step(batcher)})
            return {key: tokens[counts[key]] for key in batcher._rows}

        monkeypatch.setattr(type(client.engine._batcher), "step", step_scripted)
        return gate

    return set_up


@pytest.fixture
def use_query_model(monkeypatch):
    """`use_query_model(query_model)` gives it to the servers that start afterwards."""
    return lambda query_model: monkeypatch.setattr("gofa.inference.prediction.load_query_model", lambda *_: query_model)
