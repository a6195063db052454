"""Answers by SQL, from a query model with scripted replies."""

import json
import threading

from tests.query.shop import ScriptedQueryModel, build_shop

QUESTION, SQL = "Which product has the highest price?", "SELECT name, price FROM product ORDER BY price DESC LIMIT 1"


def test_slow_query_does_not_block_other_requests(serving, use_query_model):
    query_model, has_started, may_finish = ScriptedQueryModel(SQL), threading.Event(), threading.Event()
    complete = query_model.complete

    def complete_slowly(*arguments, **options):
        has_started.set()
        assert may_finish.wait(60)
        return complete(*arguments, **options)

    query_model.complete = complete_slowly
    use_query_model(query_model)
    with serving(build_shop()) as client:
        slow_connection = client.send("/ask", {"question": QUESTION})
        assert has_started.wait(60)
        assert client.ask(question="Who is Green Tea supplied by?")["ids"] == ["s:Alder"]
        assert client.ask(question="Describe Green Tea.", max_new_tokens=2)["method"] == "decoder"
        assert client.engine.num_open == 1
        may_finish.set()
        reply = json.load(slow_connection.getresponse())
    assert (reply["method"], reply["result"]["rows"]) == ("query", [["Café Noir", 12.0]])


def test_query_after_history_gets_resolved_question_not_transcript(serving, use_query_model):
    use_query_model(query_model := ScriptedQueryModel(SQL))
    history = [{"question": "Who is Green Tea supplied by?", "answer": "Alder"}]
    with serving(build_shop()) as client:
        assert client.ask(question=QUESTION, history=history)["method"] == "query"
    assert QUESTION in str(query_model.prompts) and "Assistant: Alder" not in str(query_model.prompts)
