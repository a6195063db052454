"""The server's engine through the CUDA branches."""

import pytest

from gofa import Gofa, GofaConfig, Graph
from gofa.model.base import BaseDecoder
from gofa.model.decoding import generation
from gofa.serving.engine import ServingEngine
from gofa.serving.jobs import AskParameters, EmbedParameters, JobResult, ServingJob

WORK = [
    AskParameters(question="What?", about=["1"], max_new_tokens=2),
    AskParameters(question="And what is this?", about=["2"], max_new_tokens=6),
    AskParameters(question="Why?", about=["0"], max_new_tokens=5),
    AskParameters(question="Which?", about=["1"], choices=["yes", "no"]),
    EmbedParameters(["0"]),
]


def run_requests(model, graph):
    """The engine runs in this thread, which alone has the simulated device. The third answer takes the first's row."""
    engine, outcomes = ServingEngine(model, graph, {"hops": 1}, max_batch=2), {}

    def submit(work):
        def note(outcome):
            outcomes[id(work)] = outcome
            engine._is_running = len(outcomes) < len(WORK)

        engine.submit(ServingJob(work, note))

    for work in WORK:
        submit(work)
    engine._is_running = True
    engine._run()
    assert all(isinstance(outcome, JobResult) for outcome in outcomes.values()), outcomes
    *generated, classified, embedded = (outcomes[id(work)].fields for work in WORK)
    return [item["answer"] for item in generated], [*classified["probabilities"].values(), *embedded["vectors"][0]]


@pytest.mark.slow
def test_serving_engine_on_cuda_matches_cpu(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(generation, "STEPS_BEFORE_CAPTURE", 2)
    monkeypatch.setattr(BaseDecoder, "stop_tokens", set())
    graph = Graph.from_records([{"id": n, "text": f"Town {n}"} for n in range(3)], [{"source": 0, "target": 1}])
    config = GofaConfig("random:tiny", num_memory_tokens=1, num_graph_layers=2, max_length=8, sentence_encoder=None)
    Gofa.create(config, dtype="float32", device="cpu").save_pretrained(tmp_path)
    texts, numbers = run_requests(Gofa.from_pretrained(tmp_path, dtype="float32", device="cpu"), graph)
    with cuda():
        actual = run_requests(Gofa.from_pretrained(tmp_path, dtype="float32", device="cuda"), graph)
    assert actual == (texts, pytest.approx(numbers, abs=1e-3)) and all(texts)
