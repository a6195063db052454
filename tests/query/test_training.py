"""The task `query_generation`, and the search that finds queries for questions with answers alone."""

import json
from dataclasses import replace

import pytest
import yaml

from gofa import Gofa
from gofa.data.source import Source
from gofa.fitting import budget
from gofa.inference.query_model import load_query_model
from gofa.model.batching.plans import Batch
from gofa.provenance.record import append_run
from gofa.query.execution import get_database
from gofa.query.labeling import sample_queries, search_queries
from gofa.query.prompt import build_prompt
from gofa.query.requests import QueryRequest
from gofa.tasks.mixture import Mixture
from gofa.tasks.question_files import read_questions
from tests.query.shop import ScriptedQueryModel, build_node, build_property_graph
from tests.tiny import build_tiny_model

EXAMPLES = {
    ("What is the price of oat bar?", "1.25"): "SELECT price FROM product WHERE name = 'Oat Bar'",
    ("Which product has the highest price?", "café noir"): "SELECT name FROM product ORDER BY price DESC LIMIT 1",
    ("How many customers live in Lima?", "2"): "SELECT count(*) FROM customer WHERE city = 'Lima'",
    ("Which product has a price under 2?", "Oat Bar"): "SELECT name FROM product WHERE price < 2",
    ("Who painted it?", "Nobody"): None,
}


def write_questions(path, rows):
    path.write_text("\n".join(json.dumps(row | {"split": "train"}) for row in rows))
    return str(path)


def test_search_queries_with_answers_alone_finds_intended_queries(shop):
    queries = search_queries(get_database(shop), [(question, [answer]) for question, answer in EXAMPLES])
    assert queries == [*EXAMPLES.values()]


def test_sample_queries_keeps_only_queries_with_matching_result(shop):
    wrong, right = "SELECT count(*) FROM product", "SELECT count(*) FROM supplier"
    model, requests = (
        ScriptedQueryModel(wrong, wrong, right, "DROP TABLE product"),
        [QueryRequest(shop, "How many?")] * 2,
    )
    assert sample_queries(model, requests, [["3"], ["9"]], num_samples=2) == [right, None]


def test_read_questions_with_sql_alone_computes_answers(shop, tmp_path):
    rows = [{"question": "Which cities?", "sql": "SELECT DISTINCT city FROM customer ORDER BY 1"}]
    write_questions(tmp_path / "q.jsonl", rows)
    assert read_questions(tmp_path / "q.jsonl", shop)["answers"].to_pylist() == [["Lima", "Oslo"]]


def test_query_generation_sample_has_same_likelihood_as_generated_query(shop, tmp_path, monkeypatch):
    """Training and inference must read the same tokens through the same adapter."""
    path = write_questions(tmp_path / "q.jsonl", [{"question": "What is the price of oat bar?", "answer": "1.25"}])
    mixture, model = Mixture([Source(shop, "query_generation", questions=path)]), build_tiny_model()
    sample = mixture.get_sample(0)
    assert sample.targets[0].answer == "```sql\nSELECT price FROM product WHERE name = 'Oat Bar';"
    assert load_query_model(model) is None
    model.record = append_run([], mixture, "finetune")
    query_model, request = load_query_model(model), QueryRequest(shop, "What is the price of oat bar?")
    other_graph = build_property_graph([build_node("a", "product", "Oat Bar")])
    assert query_model.can_answer(request) and not query_model.can_answer(QueryRequest(other_graph, request.question))
    monkeypatch.setattr("gofa.inference.local_query_model.MAX_QUERY_TOKENS", 1)
    (completion,) = query_model.complete([build_prompt(get_database(shop), request)])
    reply_start = model.sample_tokenizer.encode_texts(["```sql\n"])[0]
    (target,) = model.tokenize(sample).targets
    rows = [(*reply_start, token) for token in range(model.backbone.embeddings.num_embeddings)]
    batch = Batch.from_samples([replace(model.tokenize(sample), targets=[replace(target, answers=rows)])])
    with model.inference_mode():
        lowest_loss = model(batch).view(len(rows), -1)[:, -1].min().item()
    assert completion.log_probabilities == pytest.approx([-lowest_loss], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [1e-4, 1e4])
def test_fit_with_computed_answers_trains_queries_if_time_allows(shop, tmp_path, gofa_command, monkeypatch, seconds):
    monkeypatch.setattr(budget.TimeBudget, "seconds_spent", 0.0)
    monkeypatch.setattr(budget, "measure_seconds_per_item", lambda function, items: seconds)
    monkeypatch.setattr(budget, "MAX_EPOCHS", 2)
    monkeypatch.setattr("gofa.inference.local_query_model.MAX_QUERY_TOKENS", 2)
    shop.save(tmp_path / "shop")
    rows = [{"question": question, "answer": answer} for question, answer in EXAMPLES]
    arguments = ["--questions", write_questions(tmp_path / "q.jsonl", rows), "--model", "random:tiny", "--json"]
    first, resumed = (
        json.loads(gofa_command("fit", tmp_path / "shop", "--out", tmp_path / "out", *arguments)) for _ in range(2)
    )
    tasks = [entry["task"] for entry in yaml.safe_load((tmp_path / "out/recipe.yaml").read_text())["data"]]
    is_tuned = seconds < 1
    assert tasks == ["questions", *["query_generation"] * is_tuned] and first["steps"] == resumed["steps"] == is_tuned
    assert (load_query_model(Gofa.from_pretrained(tmp_path / "out")) is not None) == is_tuned
    labeled = map(json.loads, (tmp_path / "out/queries.jsonl").read_text().splitlines())
    assert {row["sql"] for row in labeled} == {*EXAMPLES.values()} - {None}
