import json

import networkx as nx
import pytest

from gofa import GofaError, Graph
from gofa.cli.main import main
from gofa.graphs import Hidden
from gofa.query.execution import get_database
from gofa.query.results import to_json_rows
from tests.query.shop import build_node, build_property_graph


def fetch_rows(graph, sql, **options):
    return to_json_rows(graph.query(sql, **options))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT name FROM product ORDER BY price DESC LIMIT 1", [("Café Noir",)]),
        ("SELECT count(*) FROM product WHERE supplied_by_supplier = 'Cedar'", [(2,)]),
        ("SELECT supplier_id FROM is_supplied_by WHERE product = 'Oat Bar'", [("s:Cedar",)]),
        (
            "SELECT sum(quantity * price) FROM bought JOIN product ON product = name WHERE customer_id = 'c1'",
            [(15.25,)],
        ),
        ("SELECT type, count(*) FROM nodes GROUP BY 1 ORDER BY 1", [("customer", 3), ("product", 4), ("supplier", 3)]),
        ("SELECT source, relation FROM edges WHERE target_id = 'p:Oat Bar'", [("Ada Roe", "bought")]),
        ("WITH t AS (SELECT unnest(common_neighbours('c1', 'Jun Pell')) AS n) SELECT n FROM t", [("Green Tea",)]),
        ("SELECT shortest_path('c2', 'Alder'), distance('c2', 'Birch')", [(["Jun Pell", "Green Tea", "Alder"], None)]),
    ],
)
def test_query_on_property_graph_returns_expected_rows(shop, sql, expected):
    assert fetch_rows(shop, sql) == expected


@pytest.mark.parametrize("seed", range(3))
def test_path_functions_on_random_graph_match_networkx(seed):
    reference = nx.relabel_nodes(nx.gnm_random_graph(14, 17, seed), "n{}".format)
    graph = Graph.from_records([{"id": n} for n in reference], [{"source": u, "target": v} for u, v in reference.edges])
    sql = "SELECT a.id, b.id, shortest_path(a.id, b.id), common_neighbors(a.id, b.id) FROM nodes a, nodes b"
    for source, target, path, shared in fetch_rows(graph, sql):
        if nx.has_path(reference, source, target):
            assert path in nx.all_shortest_paths(reference, source, target)
        else:
            assert path is None
        assert {*shared} == {*nx.common_neighbors(reference, source, target)}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("DELETE FROM product", "one SELECT"),
        ("CREATE TABLE t AS SELECT 1", "one SELECT"),
        ("SELECT 1; DROP VIEW product", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("", "one SELECT"),
        ("WITH t AS (DELETE FROM product RETURNING *) SELECT * FROM t", "SELECT"),
        ("COPY product TO '{directory}/copy.csv'", "one SELECT"),
        ("ATTACH '{directory}/new.duckdb'", "one SELECT"),
        ("LOAD json", "one SELECT"),
        ("SET memory_limit = '1TB'", "one SELECT"),
        ("SELECT * FROM read_csv('{directory}/private.csv')", "read_csv is not allowed"),
        ("SELECT * FROM '{directory}/private.csv'", "there is no table"),
        (
            "SELECT * FROM (WITH \"{directory}/private.csv\" AS (SELECT 1) SELECT 1), '{directory}/private.csv'",
            "disabled",
        ),
        ("SELECT * FROM query('SELECT 1')", "query is not allowed"),
        ("SELECT repeat('a', 1000)", "repeat is not allowed"),
        ("SELECT FROM WHERE", "not valid SQL"),
        ("SELECT distance('Ada Roe', 'c2')", "2 nodes have the id or name 'Ada Roe'"),
        ("WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t) SELECT count(*) FROM t", "timeout of 0.3"),
        ("SELECT count(*) FROM range(10000000000000) WHERE sin(range) > 0", "timeout of 0.3"),
    ],
)
def test_query_with_forbidden_sql_raises_and_changes_nothing(shop, tmp_path, sql, message):
    (tmp_path / "private.csv").write_text("a\n1\n")
    with pytest.raises(GofaError, match=message):
        shop.query(sql.replace("{directory}", str(tmp_path)), timeout=0.3 if "timeout" in message else 30)
    assert [path.name for path in tmp_path.iterdir()] == ["private.csv"]
    assert fetch_rows(shop, "SELECT count(*) FROM product") == [(4,)]


@pytest.mark.parametrize("sql", ["SELECT list(range) FROM range(100000000)", "SELECT * FROM range(100000000)"])
def test_query_over_memory_limit_raises(shop, sql):
    with pytest.raises(GofaError, match="memory limit of 16 MB"):
        shop.query(sql, memory_mb=16)


def test_query_with_stored_splits_hides_held_out_links_and_labels():
    splits = {"a": "train", "b": "val", "c": "test"}
    nodes = [{"id": name, "label": f"class {name}", "split": split} for name, split in splits.items()]
    rows = [("a", "b", "train"), ("b", "c", "train"), ("a", "c", "test"), ("c", "a", "train")]
    edges = [{"source": u, "target": v, "text": "cites", "split": split} for u, v, split in rows]
    graph = Graph.from_records(nodes, edges, directed=True)
    assert fetch_rows(graph, "SELECT label FROM nodes ORDER BY id") == [("class a",), (None,), (None,)]
    for table in ("cites", "edges"):
        assert fetch_rows(graph, f"SELECT source, target FROM {table} ORDER BY 1") == [("a", "b"), ("b", "c")]
    assert fetch_rows(graph, "SELECT distance('a', 'c')") == [(2,)]


def test_undirected_relation_has_one_orientation_and_symmetric_table():
    nodes = [{"id": name, "type": "team" if name == "t" else "player"} for name in "abct"]
    rows = ["a member t", "b member t", "t member c", "a knows b", "c knows a"]
    graph = Graph.from_records(
        nodes, [dict(zip(("source", "text", "target"), row.split(), strict=True)) for row in rows]
    )
    assert fetch_rows(graph, "SELECT player FROM member WHERE team = 't' ORDER BY 1") == [("a",), ("b",), ("c",)]
    assert fetch_rows(graph, "SELECT count(*) FROM player WHERE member_team = 't'") == [(3,)]
    assert fetch_rows(graph, "SELECT count(*) FROM knows") == [(2,)]
    assert fetch_rows(graph, "SELECT target FROM knows_both_ways WHERE source = 'a' ORDER BY 1") == [("b",), ("c",)]


def test_foreign_key_of_hidden_link_is_null():
    nodes = [build_node(f"team/{n}", "team", f"Team {n}", code=n) for n in (7, 8)]
    nodes += [build_node(f"player/{n}", "player", f"Player {n}", team_code=code) for n, code in enumerate((8, 7))]
    edges = [{"source": f"player/{n}", "target": f"team/{code}", "text": "plays for"} for n, code in enumerate((8, 7))]
    graph = build_property_graph(nodes, edges)
    database = get_database(graph, Hidden(pairs=[tuple(graph.node_indices(["player/0", "team/8"]).tolist())]))
    assert database.schema.tables["player"].columns["team_code"].references.full_name == "team.code"
    assert to_json_rows(database.execute("SELECT team_code FROM player ORDER BY name")) == [(None,), (7,)]


def test_query_command_prints_rows_json_and_tables(shop, tmp_path, capsys):
    shop.save(tmp_path / "shop")

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["query", str(tmp_path / "shop"), *arguments])
        return exit_info.value.code or capsys.readouterr().out

    sql = "SELECT name || chr(9) AS name, price FROM product WHERE name >= 'O' ORDER BY 1"
    assert run_command(sql) == "name\tprice\nOat Bar\\t\t1.25\nRye Bread\\t\t\n"
    assert json.loads(run_command(sql, "--json"))["rows"] == [["Oat Bar\t", 1.25], ["Rye Bread\t", None]]
    assert "product (price REAL, id TEXT, name TEXT" in run_command()
    assert run_command("DROP TABLE product") == "error: a query must be exactly one SELECT statement"
