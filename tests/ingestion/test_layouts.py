"""Headers, comments, several typed tables, YAML files, sheets, and data sets with a card."""

import io
import logging
import zipfile
from xml.sax.saxutils import escape

import datasets
import huggingface_hub
import pytest

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph


def get_edge_pairs(graph):
    return [tuple(graph.node_ids(graph.get_edge(edge)[:2])) for edge in range(graph.num_edges)]


def make_workbook(**sheets):
    """The bytes of a minimal .xlsx file."""
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def format_cell(value):
        return (
            f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    with zipfile.ZipFile(sink := io.BytesIO(), "w") as book:
        listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>' for n, name in enumerate(sheets, 1))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>')
        link = '<Relationship Id="r{}" Type="' + office + '/{}" Target="{}.xml"/>'
        links = "".join(link.format(n, "worksheet", f"worksheets/{n}") for n in range(1, len(sheets) + 1))
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr(
            "_rels/.rels", f"<Relationships>{link.format(1, 'officeDocument', 'xl/workbook')}</Relationships>"
        )
        for number, rows in enumerate(sheets.values(), 1):
            body = "".join(f'<row r="{n}">{"".join(map(format_cell, row))}</row>' for n, row in enumerate(rows, 1))
            book.writestr(f"xl/worksheets/{number}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
    return sink.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1 2\n2 3", {}),
        ("% a comment, with commas\n  1   2 \n# half way, and more words than columns\n\n2\t3\n", {}),
        ("%%MatrixMarket matrix coordinate pattern\n3 3 2\n1 2\n2 3\n", {}),
        ("2\n1,2\n2,3\n", {}),
        ("Links of our staff,\n,\n1,2\n2,3\n", {}),
        ("citing;cited\n1;2\n2;3\n", {}),
        ("#source,target\n1,2\n2,3\n", {}),
        ("Edges from source to target\nsrc,dst,weight\n1,2,0.5\n# a comment\nsrc,dst,weight\n2,3,1\n", {}),
        ("0,1\n1,2\n2,3\n", {"header": True}),
        ("3 2\n1 2\n2 3\n", {"skip_rows": 1}),
        ("x::2::1\ny::3::2\n", {"separator": "::", "source_column": 3, "target_column": 2}),
    ],
)
def test_load_edge_list_variants_give_same_edges(write, content, options):
    assert get_edge_pairs(Graph.load(write("edges.txt", content), **options)) == [("1", "2"), ("2", "3")]


def test_load_ambiguous_first_row_requires_header_option(write):
    path = write("e.txt", "ann bo\ncy dee\n")
    with pytest.raises(GofaError, match="--header or --no-header"):
        Graph.load(path)
    assert [Graph.load(path, header=header).num_edges for header in (False, True)] == [2, 1]


def test_load_data_values_as_column_names_raises(write):
    with pytest.raises(GofaError, match="--no-header"):
        Graph.load(write("e.txt", "ann bo\nbo cy\n"), source_column="ann", target_column="bo")


def test_load_node_name_list_keeps_first_row(write):
    edges = write("e.tsv", "Paris\tnear\tNew York\nParis\tnear\tLos Angeles\n")
    assert Graph.load(edges, nodes=write("n.txt", "Paris\nNew York\nLos Angeles\n")).num_nodes == 3


def test_load_header_words_in_triples_are_data(write):
    assert Graph.load(write("kg.tsv", "neck\tbelow\thead\nhead\topposite\ttail\n")).num_edges == 2


def test_load_tables_logs_and_stores_interpretation(write, caplog):
    caplog.set_level(logging.INFO, "gofa")
    nodes = write("n.csv", "Papers\nkey,title,year,label\na,A,1990,x\nb,B,1991,\n")
    edges = write("e.txt", "a b\nb a\na a\n")
    graph = Graph.load(nodes=nodes, edges=edges, id_column="key")
    assert graph.read_as == [
        f"{nodes} (split at commas, header in row 2): nodes with id 'key', label 'label', text 'title', "
        "display name 'title'; not used: 'year'",
        f"{edges} (split at spaces, no header, from row 1): edges with source column '1', target column '2'",
        "edges are undirected (--directed and --inverse change that)",
        "the labels of nodes are classes; nodes without one: 1",
        "no split is given for the nodes: a hash of their ids decides",
        "rows of edges from a node to itself: 1",
    ]
    assert caplog.messages == [*graph.read_as, "left out: 1 repeats of an edge in either direction"]


@pytest.fixture
def shop(write):
    write("shop/people.txt", "1|Ann|train\n2|Bo|test\n")
    write("shop/goods.jsonl", [{"sku": 1, "title": "Kettle", "price": 9.5}])
    write("shop/bought.csv", "who,what\n2,1\n")
    write("shop/made.csv", "what,firm,firm_name\n1,1,Acme\n")
    return lambda text: write("shop/graph.yaml", text)


SHOP = """
inverse: true
nodes:
  - {file: people.txt, type: person, columns: [id, text, split]}
  - {file: goods.jsonl, type: good, id: sku, text: "{title}!", label: price}
edges:
  - {file: bought.csv, source: who, source_type: person, target: what, target_type: good, relation: bought}
  - {file: made.csv, source: firm, source_type: firm, target: 1, target_type: good, relation: made}
"""


def test_load_yaml_typed_tables_get_scoped_ids(shop, texts_of, edges_of):
    graph = Graph.load(shop(SHOP))
    assert texts_of(graph) == {"person/1": "Ann", "person/2": "Bo", "good/1": "Kettle!", "firm/1": "Acme"}
    assert (graph.type_names, graph.label_numbers([2]).tolist()) == (["person", "good", "firm"], [9.5])
    assert (graph.node_splits.tolist(), len(edges_of(graph))) == ([0, 2, -1, -1], 4)
    assert edges_of(Graph.load(shop(SHOP), inverse=False, directed=True)) == {
        ("person/2", "good/1", "bought"),
        ("firm/1", "good/1", "made"),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("target_type: good", "target_type: goods", "no edge leads to the type 'good'"),
        (" source_type: firm,", "", "but not the source"),
        ("id: sku", "key: sku", "has no key 'key'"),
        ('"{title}!"', "{title}", "put quotes around it"),
        ("inverse: true", "inverse: true\ninverse: false", "duplicate key"),
        ("inverse: true", "invers: true", "no option 'invers'"),
        ("target: what", "target: who, split: what", "the column 'who' is both"),
    ],
)
def test_load_yaml_invalid_entry_raises(shop, old, new, message):
    with pytest.raises(GofaError, match=message):
        Graph.load(shop(SHOP.replace(old, new)))


def test_load_untyped_id_with_two_texts_raises(write):
    with pytest.raises(GofaError, match=r"row 3: target '7' has two different texts.*--source-type"):
        Graph.load(write("e.csv", "source,source_name,target,target_name\n7,Velorin,1,QRT4\n1,QRT4,7,fever\n"))


def test_load_node_table_with_parent_column_gives_edges(write):
    graph = Graph.load(write("n.csv", "id,text,parent\na,A,\nb,B,a\n"), source_column="id", target_column="parent")
    assert (graph.node_texts([0, 1]), get_edge_pairs(graph), graph.relations[0].text[:5]) == (
        ["A", "B"],
        [("b", "a")],
        "These",
    )


def test_load_listed_files_take_splits_from_names(write):
    graph = Graph.load(edges=[write("test.txt", "1 2\n"), write("train.txt", "2 3\n")])
    assert [graph.get_split_edges(split).tolist() for split in SPLITS] == [[1], [], [0]]


def test_load_workbook_equals_csv(write):
    nodes, edges = [["Staff"], [], ["ID", "Text"], [7, "Ann"], ["007", "Bo"]], [["Source", "Target"], [7.0, "007"]]
    path = write("staff.xlsx", make_workbook(Notes=[["hello"]], Nodes=nodes, Edges=edges))
    expected = Graph.load(nodes=write("n.csv", "id,text\n7,Ann\n007,Bo"), edges=write("e.csv", "source,target\n7,007"))
    for options in (
        {"source": path},
        {"nodes": path, "edges": path},
        {"nodes": f"{path}#Nodes", "edges": f"{path}#Edges"},
    ):
        assert Graph.load(**options).fingerprint == expected.fingerprint
    assert Graph.load(path).read_as[0] == f"not used: {path}#Notes"
    with pytest.raises(GofaError, match=r"several sheets.*test.xlsx#A"):
        Graph.load(write("test.xlsx", make_workbook(A=nodes, B=nodes)))
    with pytest.raises(GofaError, match="#A, row 6: id '7' is repeated"):
        Graph.load(write("one.xlsx", make_workbook(A=[*nodes, [7, "Cy"]])))
    with pytest.raises(GofaError, match="not a valid workbook"):
        Graph.load(write("cut.xlsx", make_workbook(A=nodes)[:-30]))


CARD = """---
configs:
- config_name: nodes
  data_files: [{split: train, path: a.csv}, {split: test, path: b.csv}]
- config_name: edges
  data_files: c.csv
dataset_info:
- config_name: nodes
  features: [{name: label, dtype: {class_label: {names: {'0': cat, '1': dog}}}}]
---
"""


def test_load_data_set_card_selects_files_and_splits(write, tmp_path, monkeypatch, texts_of):
    files = {
        "a.csv": "id,text,label\n007,NA,1\n",
        "b.csv": "id,text,label\n7,b,-1\n",
        "c.csv": "source,target\n7,007\n",
    }
    for name, content in (files | {"README.md": CARD}).items():
        directory = write(f"repo/{name}", content).parent
    clone = Graph.load(directory)
    assert (texts_of(clone), clone.node_splits.tolist(), get_edge_pairs(clone)) == (
        {"007": "NA", "7": "b"},
        [0, 2],
        [("7", "007")],
    )

    assert (clone.label_names, clone.labels.tolist()) == (["dog"], [0, -1])

    def download_snapshot(repo, revision, **_):
        return {("me/pets", "v1"): directory}[repo, revision]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert Graph.load("hf://me/pets@v1").fingerprint == clone.fingerprint
    assert Graph.load(nodes="hf://me/pets@v1/nodes", edges="hf://me/pets@v1/edges").fingerprint == clone.fingerprint


def test_load_saved_data_set_decodes_class_labels(tmp_path):
    text, genres = datasets.Value("string"), datasets.List(datasets.ClassLabel(names=["comic", "tragic"]))
    features = datasets.Features({"id": text, "text": text, "label": genres})
    datasets.Dataset.from_dict({"id": ["a", "b"], "text": ["A", "B"], "label": [[1, 0], [1]]}, features).save_to_disk(
        tmp_path / "d"
    )
    graph = Graph.load(tmp_path / "d")
    assert (graph.label_names, graph.label_sets([0, 1])) == (["comic", "tragic"], [[0, 1], [1]])


def test_load_unused_relation_column_raises_until_resolved(write):
    path = write("e.csv", "source,target,how,day\na,b,cites,2020-01-01\nb,c,cites,2020-01-01\na,b,refutes,2020-01-02\n")
    with pytest.raises(GofaError, match=r"unused column 'how' .* --edge-text 'how'"):
        Graph.load(path)
    assert [Graph.load(path, edge_text=column).num_edges for column in ("how", "")] == [3, 2]


def test_load_triples_in_a_cell_are_text_with_options(write):
    path = write("n.tsv", "key\tfacts\n1\t(heron; eats; fish)\n")
    assert Graph.load(nodes=path, id_column="key", text="facts").node_texts([0]) == ["(heron; eats; fish)"]


def test_load_short_csv_row_requires_pad_rows(write):
    path = write("n.csv", "id,text,label\n1,a,x\n2,b\n")
    with pytest.raises(GofaError, match=r"row 3: .*--pad-rows"):
        Graph.load(path)
    assert Graph.load(path, pad_rows=True).labels.tolist() == [0, -1]


def test_load_node_rows_as_edges_between_other_nodes_keeps_nodes(write):
    orders = write("orders.csv", "id,text,buyer,seller\no1,Tea,1,2\n")
    edges = {"file": orders, "source": "buyer", "target": "seller", "source_type": "person", "target_type": "person"}
    people = {"file": write("people.csv", "id,text\n1,Ann\n2,Bo\n"), "type": "person"}
    graph = Graph.load(nodes=[{"file": orders, "type": "order"}, people], edges=edges)
    assert (graph.node_texts(range(3)), get_edge_pairs(graph)) == (["Tea", "Ann", "Bo"], [("person/1", "person/2")])


@pytest.mark.parametrize(
    ("name", "content", "directed", "pairs"),
    [
        ("g.mtx", "%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 0.5\n", False, [("2", "1")]),
        ("g.txt", "%%MatrixMarket matrix coordinate pattern general\n1 2 1\n1 1\n", True, [("row/1", "column/1")]),
        ("g.net", '*Vertices 3\n1 "a"\n2 "a"\n*Arcs\n*Edges\n1 2\n', False, [("1", "2")]),
        ("g.net", "*Vertices 3\n*Edges\n1 2\n*Arcs\n2 3 0.5\n", True, [("2", "3"), ("1", "2"), ("2", "1")]),
        ("g.net", "*Vertices 3\n1 O'Hara\n*Arcslist\n1 2 3\n", True, [("1", "2"), ("1", "3")]),
        ("g.json", '{"edges": [[1, 2]]}', False, [("1", "2")]),
        ("g.json", '[["a", "likes", "b"], ["b", "likes", "a"]]', True, [("a", "b"), ("b", "a")]),
        ("g.json", '{"nodes": [{"id": "Ann", "group": 1}], "links": [["Ann", "Ann"]]}', False, [("Ann", "Ann")]),
        (
            "g.json",
            '{"nodes": [{"id": "a", "lbl": "A"}], "edges": [{"sub": "a", "pred": "x", "obj": "b"}]}',
            True,
            [("a", "b")],
        ),
        (
            "g.json",
            '{"graph": {"directed": true, "nodes": {"a": {}}, "edges": [{"source": "a", "target": "a"}]}}',
            True,
            [("a", "a")],
        ),
        (
            "g.json",
            '{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": "b", "target": "a"}]}',
            False,
            [("b", "a")],
        ),
    ],
)
def test_load_graph_file_variants_keep_direction(write, name, content, directed, pairs):
    graph = Graph.load(write(name, content))
    assert (graph.directed, sorted(get_edge_pairs(graph))) == (directed, sorted(pairs))
