"""`ask`, `predict`, `eval`, validation and the server give the same answer for each method."""

import json
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from gofa import Gofa, GofaConfig
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.evaluation.scorer import reweight_prediction
from gofa.evaluation.sets import open_sets
from gofa.evaluation.validation import predict_validation_sets
from gofa.serving.access import AccessPolicy
from gofa.serving.app import create_app
from gofa.serving.engine import ServingEngine
from tests.retrieval.office import build_office_graph

MAX_NEW_TOKENS = 4
CITIES = ["Lisbon", "Oslo", "Portugal"]


def create_model(has_encoder):
    """The classifier's ensemble includes the decoder, so that every term of the sum is exercised."""
    config = GofaConfig("random:tiny", max_length=32, sentence_encoder="auto" if has_encoder else None)
    model = Gofa.create(config, dtype="float32", device="cpu")
    if scorer := model.choice_scorer:
        general = scorer.general | {"question": replace(scorer.general["question"], decoder_weight=0.05)}
        model.choice_scorer = replace(scorer, general=general)
    return model


def ask_server(model, graph, **body):
    engine = ServingEngine(model, graph)
    with engine.running():
        client = TestClient(create_app(engine, AccessPolicy(), "tiny"), base_url="http://127.0.0.1")
        return client.post("/ask", json=body | {"max_new_tokens": MAX_NEW_TOKENS}).json()


@pytest.mark.parametrize(
    ("method", "has_encoder", "choices"),
    [("classifier", True, CITIES), ("retriever", True, []), ("decoder", False, CITIES), ("decoder", False, [])],
)
def test_all_interfaces_give_same_answer(tmp_path, method, has_encoder, choices):
    model, graph, question = create_model(has_encoder), build_office_graph(), "Where is Helix Bio based?"
    (path := tmp_path / "q.csv").write_text(f"question,answer,choices,split\n{question},Oslo,{'|'.join(choices)},test")
    recipe = EvalRecipe([EvalSource(graph, questions=str(path))], baselines=[], max_new_tokens=MAX_NEW_TOKENS)
    fingerprint = model.fingerprint

    answer = model.ask(graph, question, choices=choices, max_new_tokens=MAX_NEW_TOKENS)
    (row,) = model.predict(graph, questions=path, max_new_tokens=MAX_NEW_TOKENS)
    reply = ask_server(model, graph, question=question, choices=choices)
    evaluate(model, recipe, tmp_path / "scores")
    evaluated = json.loads((tmp_path / "scores" / "predictions.jsonl").read_text())
    (eval_set,) = open_sets(recipe, model.record, model.retriever)
    (validated,) = predict_validation_sets(model, {"set": eval_set.get_samples()})["set"]

    assert answer.method == reply["method"] == evaluated["method"] == validated.method == method
    assert answer == row["prediction"] == reply["answer"] == evaluated.get("predicted", evaluated.get("generated"))
    if choices or method == "retriever":
        assert validated.predicted == answer
    else:  # validation measures a generated answer by its loss
        assert validated.nll == pytest.approx(evaluated["nll"])
    for probabilities in (row["probabilities"], reply["probabilities"], evaluated.get("probabilities")):
        assert (probabilities or {}) == pytest.approx(answer.probabilities, abs=1e-5)
    assert (validated.probabilities or {}) == pytest.approx(answer.probabilities, abs=1e-5)
    if method == "classifier":
        assert len(set(validated.routes["prior"])) > 1
        reweighted = reweight_prediction(validated, 0.05, model.choice_scorer.general["question"].match_weight)
        assert reweighted.probabilities == pytest.approx(answer.probabilities, abs=1e-5)
    assert model.fingerprint == fingerprint
