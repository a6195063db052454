"""Properties and display names from tables and RDF."""

import datetime

import pytest

from gofa.errors import GofaError
from gofa.graphs import Graph

PRODUCTS = (
    'id,name,price:float,launched,zip,label,split\na,"Tea, green",4.5,2024-03-01,007,x,train\nb,Rye,NULL,,12,y,test\n'
)


@pytest.fixture
def load_shop(write):
    files = {"nodes": write("n.csv", PRODUCTS), "edges": write("e.csv", "source,target,text,share\na,b,contains,3\n")}
    return lambda **options: Graph.load(**files, **options)


def test_properties_all_stores_columns_without_another_role(load_shop):
    graph = load_shop(properties="all")
    assert graph.node_properties([0, 1]) == [
        {"name": "Tea, green", "price": 4.5, "launched": datetime.date(2024, 3, 1), "zip": "007"},
        {"name": "Rye", "zip": "12"},
    ]
    assert graph.edge_properties([0]) == [{"share": 3}]


@pytest.mark.parametrize(
    ("options", "node_properties", "edge_properties"),
    [
        ({}, {}, {}),
        ({"properties": "Price,share"}, {"price": 4.5}, {"share": 3}),
        ({"text": "{name} costs {price}"}, {"name": "Tea, green", "price": 4.5}, {}),
    ],
)
def test_properties_only_requested_columns_are_stored(load_shop, options, node_properties, edge_properties):
    graph = load_shop(**options)
    assert (graph.node_properties([0]), graph.edge_properties([0])) == ([node_properties], [edge_properties])


@pytest.mark.parametrize(("names", "message"), [("label", "would leak the labels"), ("cost", "has the column 'cost'")])
def test_properties_invalid_column_raises(load_shop, names, message):
    with pytest.raises(GofaError, match=message):
        load_shop(properties=names)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,200.25", "$3", "n/a"], {}, [1200.25, 3, None]),
        (["1.200,25", "-4,5 €", "1\xa0000"], {}, [1200.25, -4.5, 1000]),
        (["$5", "$12"], {}, [5, 12]),
        (["$5", "12 €"], {}, ["$5", "12 €"]),
        (["1,200"], {"decimal_comma": False}, [1200]),
        (["1.200", "3"], {"decimal_comma": True}, [1200, 3]),
        (["1/3/2024", "13/3/2024"], {}, [datetime.date(2024, 3, 1), datetime.date(2024, 3, 13)]),
        (["1/3/2024 09:30"], {"day_first": False}, [datetime.datetime(2024, 1, 3, 9, 30)]),
        (["1 Mar 2024"], {}, [datetime.date(2024, 3, 1)]),
        (["1.2.3", "1.10.2"], {}, ["1.2.3", "1.10.2"]),
    ],
)
def test_properties_regional_formats_are_converted(write, values, options, expected):
    path = write("n.tsv", "id\ttext\tvalue\n" + "".join(f"{row}\tx\t{value}\n" for row, value in enumerate(values)))
    assert Graph.load(path, properties="value", **options).get_node_table("")["value"].to_pylist() == expected


@pytest.mark.parametrize(("value", "advice"), [("1,200", "--decimal-point or"), ("1/3/2024", "--day-first or")])
def test_properties_ambiguous_format_raises_unless_only_in_text(write, value, advice):
    path = write("n.tsv", f"id\tname\tvalue\n1\tx\t{value}\n")
    with pytest.raises(GofaError, match=advice):
        Graph.load(path, properties="all")
    assert Graph.load(path, text="value").node_properties([0]) == [{"value": value}]


def test_properties_all_flattens_json_and_skips_embeddings(write):
    record = {"id": 1, "text": "a", "size": {"width": 2}, "properties": {"open": True}, "vector": [0.25] * 32}
    record |= {"tags": ["x", "y"]}
    graph = Graph.load(write("nodes.jsonl", [record]), properties="all")
    assert graph.node_properties([0]) == [{"size.width": 2, "open": True, "tags": "x, y"}]


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ('id,name,text\n1,"Smith, John",A cook.\n2,Mission: Mars,A film.\n', {}, ["Smith, John", "Mission: Mars"]),
        ("id,title,abstract\n1,On Tides. Part 2,Long.\n", {"text": "abstract"}, ["On Tides. Part 2"]),
        ("id,title,first_name,last_name\n1,Buyer,Ada,Roe\n", {"text": "Job title: {title}"}, ["Ada Roe"]),
        ('id,company_name,city\n1,"Alder, Inc.",Tarn\n', {"text": "city,company_name"}, ["Alder, Inc."]),
        ("id,text,author_name\n1,Tides,Ada Roe\n", {}, ["Tides"]),
    ],
)
def test_display_name_comes_from_name_columns(write, content, options, names):
    assert Graph.load(nodes=write("n.csv", content), **options).node_names(range(len(names))) == names


ONTOLOGY = """
@prefix : <urn:x:> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:P1 rdfs:label "Teil von"@de, "part of"@en .
:petal owl:equivalentClass [ owl:intersectionOf ( :leaf [ owl:onProperty :P1 ; owl:someValuesFrom
    [ owl:intersectionOf ( :flower [ owl:onProperty :P1 ; owl:someValuesFrom :stem ] ) ] ] ) ] .
:root rdfs:subClassOf [ owl:onProperty :P1 ; owl:allValuesFrom :plant ], [ owl:complementOf :leaf ] .
[] owl:annotatedSource :root ; rdfs:comment "checked" .
"""


def test_load_rdf_class_expressions_become_edges(write):
    graph = Graph.load(write("plants.ttl", ONTOLOGY), inverse=False)
    names = graph.node_names(range(graph.num_nodes))
    assert {(names[u], text, names[v]) for u, v, text in graph.get_subgraph(range(graph.num_nodes)).edges} == {
        ("petal", "subClassOf", "leaf"),
        ("petal", "part of", "flower"),
        ("root", "part of only", "plant"),
    }
    assert graph.header.left_out["OWL annotations of axioms, and expressions that are no edge"] == 3


def test_load_rdf_literals_become_properties(write):
    content = (
        '@prefix : <urn:x:> . :a a :Town ; :label "Wien"@de, "Vienna, AT"@en ; :area 414.6 ; :hall [ :street "Ring" ] .'
    )
    graph = Graph.load(write("towns.ttl", content))
    assert (graph.node_names([0, 2]), graph.type_names) == (["Vienna, AT", "Ring"], ["Town"])
    assert graph.node_properties([0]) == [{"label": "Vienna, AT", "area": 414.6}]
