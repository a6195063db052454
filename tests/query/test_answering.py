import pytest

from gofa.query import prompt
from gofa.query.execution import get_database
from gofa.query.requests import QueryRequest
from gofa.query.results import to_json_rows
from tests.query.shop import ScriptedQueryModel, build_node, build_property_graph


def answer_question(graph, question, *replies, **options):
    model = ScriptedQueryModel(*replies, **options)
    (answer,) = model.answer([QueryRequest(graph, question)])
    assert next(model.replies, None) is None
    return answer, model.prompts


def build_prompt(graph, question):
    return prompt.build_prompt(get_database(graph), QueryRequest(graph, question))


def test_prompt_for_two_questions_shares_prefix_and_lists_stored_spellings(shop):
    first, second = (build_prompt(shop, text) for text in ("Who bought CAFE noir?", "住在Lima的顾客有几个？"))
    assert first.prefix == second.prefix
    assert "product (price REAL, name TEXT, supplied_by_supplier TEXT REFERENCES supplier(name));" in first.prefix
    assert "customer TEXT, customer_id TEXT REFERENCES customer(id), product TEXT REFERENCES" in first.prefix
    assert first.question.endswith("Stored values: product.name = 'Café Noir'")
    assert second.question.endswith("Stored values: customer.city = 'Lima'")


def test_prompt_for_large_schema_keeps_relevant_tables(monkeypatch):
    monkeypatch.setattr(prompt, "MAX_SCHEMA_CHARACTERS", 170)
    kinds = ["invoice", "vessel", "harbour", "captain", "cargo"]
    graph = build_property_graph([build_node(kind, kind, f"Item {n}", size=n) for n, kind in enumerate(kinds)])
    prefix = build_prompt(graph, "Which captains are larger than item 1?").prefix
    assert [kind for kind in kinds if f"TABLE {kind} " in prefix] == ["vessel", "captain"]


@pytest.mark.parametrize(
    ("sql", "text", "ids"),
    [
        ("```sql\nSELECT name FROM product ORDER BY price LIMIT 1;\n``` Done.", "Oat Bar", ["p:Oat Bar"]),
        ("SELECT price FROM product WHERE name = 'cafe noir'", "12", []),
        ('SELECT count(*) FROM customer WHERE city = "Lima"', "2", []),
        ("SELECT name, max(price) FROM product", "Café Noir, 12", []),
        ("SELECT name FROM customer WHERE city LIKE 'os%'", "Ada Roe", ["c1"]),
        ("SELECT count(*) > 0 FROM bought WHERE product = 'Rye Bread'", "no", []),
        ("SELECT sum(quantity) / count(*) FROM bought", "2.75", []),
        ("SELECT supplied_by_supplier FROM product WHERE price > 2", "Alder", ["s:Alder"]),
        ("SELECT * FROM product WHERE price > 10", "12, Café Noir, Alder", ["p:Café Noir"]),
        ("SELECT b.price FROM bought b JOIN product p ON b.product = p.name WHERE quantity = 5", "1.25", []),
        (
            "SELECT city FROM customer JOIN bought ON id = customer_id GROUP BY id ORDER BY count(*) DESC LIMIT 1",
            "Oslo",
            [],
        ),
        ("SELECT distance('Jun Pell', 'Cedar')", "4", []),
    ],
)
def test_answer_for_repairable_query_needs_no_second_generation(shop, sql, text, ids):
    answer, _ = answer_question(shop, "Which?", sql)
    assert (answer.candidate.status, answer.candidate.text, [*answer.candidate.ids]) == ("answered", text, ids)
    assert to_json_rows(shop.query(answer.sql)) == [*answer.rows]


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("SELECT city FROM product", "no column city in product; it is in customer"),
        ("SELECT count(*) FROM product WHERE name = 'Alder'", "which is in supplier.name"),
        ("SELECT count(*) FROM customer WHERE city = 'Olso'", "the nearest are 'Oslo'"),
        ("SELECT count(*) FROM product JOIN supplier s ON supplied_by_supplier = s.id", "never matches supplier.id"),
        ("SELECT name FROM customer GROUP BY city", "GROUP BY"),
        ("SELECT count(*) FROM customer WHERE product.name = 'Ada Roe'", "product is not in the FROM clause"),
        ("SELECT city FROM customer WHERE city = 'Oslo' AND name = 'Ada Roe'", "only returns the value"),
        ("SELECT 42", "reads no table"),
        ("DROP TABLE product", "one SELECT"),
    ],
)
def test_answer_for_failed_query_retries_once_with_error(shop, sql, advice):
    answer, prompts = answer_question(shop, "How many?", sql, "SELECT count(*) FROM supplier")
    assert answer.candidate.text == "3" and advice in prompts[1].question and prompts[0].prefix == prompts[1].prefix
    refusal, _ = answer_question(shop, "How many?", sql, sql)
    assert (refusal.candidate.status, refusal.sql, refusal.rows) == ("unsupported", None, ())


@pytest.mark.parametrize(
    "reply",
    [
        "SELECT count(*) FROM bought WHERE product = 'Green Pea'",
        "SELECT price FROM product WHERE name = 'Rye Bread'",
        "SELECT name FROM product WHERE price > 100",
    ],
)
def test_answer_for_missing_fact_is_not_in_graph(shop, reply):
    answer, _ = answer_question(shop, "How often was green pea bought?", reply)
    assert (answer.candidate.status, answer.candidate.text) == ("not_in_graph", "not in the graph")


def test_answer_when_model_declines_is_unsupported(shop):
    assert answer_question(shop, "Who painted it?", "```sql\nNONE;")[0].candidate.status == "unsupported"


def test_answer_with_low_confidence_is_refused(shop):
    answer, _ = answer_question(shop, "How many?", "SELECT count(*) FROM product", log_probability=-2.0)
    assert (answer.candidate.status, answer.candidate.values) == ("unsupported", ())
