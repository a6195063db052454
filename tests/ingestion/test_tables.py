import csv
import io
import json

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.ingestion.readers import delimited, records, text_files

NODES = [
    {"id": "007", "text": 'Bond, "James"\nBond', "label": "café", "split": "train"},
    {"id": "7", "text": "Seven", "label": "b", "split": "test"},
    {"id": "NA", "text": "Sodium", "label": None, "split": "val"},
]
EDGES = [{"source": "007", "target": "7", "text": "pads"}, {"source": "NA", "target": "7", "text": "null"}]
CSV = 'id,text,label,split\n007,"Bond, ""James""\nBond",café,train\n7,Seven,b,test\nNA,Sodium,,val\n'


def encode_rows(rows, extension):
    if "json" in extension:
        return json.dumps(rows, indent=1) if extension == "json" else rows
    if "parquet" in extension:
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO())
        return sink.getvalue()
    writer = csv.DictWriter(sink := io.StringIO(), list(rows[0]), delimiter="\t" if "tsv" in extension else ",")
    writer.writeheader()
    writer.writerows(rows)
    return sink.getvalue()


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "parquet", "csv.gz", "jsonl.gz", "parquet.gz"])
def test_load_table_formats_give_same_graph(write, extension):
    nodes, edges = (
        write(f"nodes.{extension}", encode_rows(NODES, extension)),
        write(f"edges.{extension}", encode_rows(EDGES, extension)),
    )
    expected = Graph.from_records(NODES, EDGES).fingerprint
    assert Graph.load(nodes=nodes, edges=edges).fingerprint == Graph.load(nodes.parent).fingerprint == expected


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "My papers\n\nExported: today, at noon\n" + CSV,
        CSV.replace("id,text,label,split", "ID ,Text ,Label ,Split "),
        CSV.replace(",", ";").replace("Bond; ", "Bond, "),
        CSV.replace(",", ", ").replace("Bond,  ", "Bond, "),
        CSV.replace("test\n", " Testing\n\n  \n") + ",,,\n,,,\n",
        CSV.replace("café", "cafe\u0301").replace("val\n", "dev,,\n").replace("Bond, ", "Bond,\xa0"),
    ],
)
def test_load_csv_dialects_give_same_graph(write, saved):
    assert Graph.load(write("nodes.CSV", saved)).fingerprint == Graph.from_records(NODES).fingerprint


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab,;"\t\n é').map(str.strip), min_size=1).filter(any), st.sampled_from(["csv", "tsv", "jsonl"])
)
def test_load_small_blocks_preserve_texts(write, monkeypatch, texts, extension):
    for name in ("_FIRST_BLOCK_CHARACTERS", "_BLOCK_CHARACTERS"):
        monkeypatch.setattr(delimited, name, 7)
    path = write(
        f"nodes.{extension}", encode_rows([{"id": n, "text": text} for n, text in enumerate(texts)], extension)
    )
    has_both = any("\t" in text and "\n" in text for text in texts)
    assert Graph.load(nodes=path, quotes=has_both or None).node_texts(range(len(texts))) == texts


@pytest.mark.parametrize(
    "irregular_record", [{"id": "07", "text": "b"}, {"id": 1.5, "Text": "b"}, {"id": 7, "text": "b", "label": "x"}]
)
def test_load_json_lines_changing_keys_are_read(write, monkeypatch, texts_of, irregular_record):
    monkeypatch.setattr(records, "BATCH_RECORDS", 2)
    rows = [{"id": 1, "text": "2020-01-01"}, {"id": 2}, irregular_record, {"id": 3, "text": "c"}]
    graph = Graph.load(write("nodes.jsonl", rows))
    assert texts_of(graph) == {"1": "2020-01-01", "2": "", str(irregular_record["id"]): "b", "3": "c"}
    assert graph.label_names == (["x"] if "label" in irregular_record else [])
    with pytest.raises(GofaError, match="row 5: id '2' is repeated"):
        Graph.load(write("nodes.jsonl", [*rows, {"id": 2, "text": "d"}]))


def test_load_tsv_unbalanced_quotes_are_text(write, texts_of):
    graph = Graph.load(write("nodes.tsv", 'id\ttext\n1\t"Go" she said\n2\t"open\n3\t5" disk\n'))
    assert texts_of(graph) == {"1": '"Go" she said', "2": '"open', "3": '5" disk'}


def test_load_json_numbers_keep_spelling(write, texts_of):
    path = write(
        "nodes.jsonl", '{"id": 1.10, "text": ["a", "b"]}\n\n{"ID": 12345678901234567890123, "Text": "c", "label": NaN}'
    )
    assert texts_of(Graph.load(path)) == {"1.10": "a, b", "12345678901234567890123": "c"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("n.csv", "Title\nid,text\n1,a\n\n2,b\n1,c\n", r"n.csv, row 6: id '1' is repeated"),
        ("n.csv", "id,text\n1,a\n,b\n", r"n.csv, row 3: id is empty"),
        ("n.csv", "id,body\n1,a\n", r"n.csv has no column 'text'; its columns are 'id', 'body'"),
        ("n.csv", "id,text,text\n1,a,b\n", r"2 columns called 'text'"),
        ("n.csv", "id,text\n1,a\n2,b, c\n", r"row 3: '2,b, c' has 3 fields, not 2"),
        ("n.csv", "id,text,label\n1,a,x\n2,b", r"row 3: '2,b' has 2 fields, not 3"),
        ("n.csv", 'id,text\n1,"a\n2,b\n', r"row 2: a quote is never closed"),
        ("n.csv", "id,text,split\n1,a,holdout\n", r"row 2: split 'holdout' is not train"),
        ("n.csv", "id,text,label\n1,a,Theory\n2,b,theory\n", r"'Theory' and 'theory' differ only"),
        ("n.csv", "id,text\n1,é\n".encode("cp1252"), r"can't be decoded .* --encoding"),
        ("n.csv", "id,text\n1," + "a" * 1_000_001, r"row 2: text 'aaa.* longer than the limit"),
        ("n.csv", "id,text\n1,\n", r"none with a value for 'text'"),
        ("n.csv", "", r"n.csv is empty"),
        ("n.csv", "id,text\n", r"has no rows"),
        ("n.csv.GZ", "id,text\n", r"not a valid gzip file"),
        ("n.jsonl", '{"id": 1, "text": "a"}\n{"id": 2, "te', r"n.jsonl, line 2: not valid JSON"),
        ("n.jsonl", '{"id": 1, "text": "\\ud83d"}', r"row 1: text .* surrogate"),
        ("n.jsonl", '{"id": 1, "text": "\\udc3d"}', r"row 1: text .* surrogate"),
        ("n.jsonl", '{"id": 1, "text": "a"}\n\n{"id": 2}, {"id": 3}\n', r"line 3: not valid JSON"),
        ("n.jsonl", '{"id": 1, "id": 2, "text": "a"}', r"key 'id' is repeated"),
        ("n.jsonl", '{"id": 1, "text": "a"}\n{"id": 2, "x": ' + "[" * 1_000_000, r"line 2: .* nested too deeply"),
        ("n.jsonl", '{"id": 1, "text": "a"}\n' + "[" * 1_000_000, r"line 2: .* nested too deeply"),
        ("n.jsonl", '{"id": 1, "text": {"a": 1}}', r"row 1: text .* is not text"),
        ("n.jsonl", '{"id": 1, "text": ' + "[" * 100_000, r"nested too deeply"),
        ("n.json", "[1, 2]", r"row 1: '1' is not a JSON object"),
        ("n.parquet", encode_rows(NODES, "parquet")[:-9], r"not a valid Parquet file"),
        ("n.npy", b"\x93NUMPY", r"\.npy files are not supported"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_load_invalid_table_error_names_row_and_value(write, name, content, message):
    with pytest.raises(GofaError, match=message):
        Graph.load(nodes=write(name, content))


def test_load_line_over_limit_raises(write, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(GofaError, match="longer than the limit of 1,000"):
        Graph.load(write("nodes.jsonl.gz", " " * 5000))


def test_load_unknown_node_follows_policy(write, texts_of):
    files = {"nodes": write("n.csv", CSV), "edges": write("e.csv", "source,target\n007,7\n7,07\n8,7\n")}
    with pytest.raises(GofaError, match=r"e.csv, row 3: target '07' is not among the nodes"):
        Graph.load(**files)
    dropped = Graph.load(**files, unknown_nodes="drop")
    assert (dropped.num_edges, dropped.header.left_out) == (1, {"edges to unknown nodes": 2})
    assert list(texts_of(Graph.load(**files, unknown_nodes="add")).items())[3:] == [("07", "07"), ("8", "8")]


def test_load_column_options_compose_texts(write, texts_of, edges_of):
    options = {
        "nodes": write("n.csv", "key,title,abstract,topic\na,{abstract},%s,x\nb,B,,y\n"),
        "edges": write("e.csv", "from,to,kind\na,b,cites\n"),
        "labels": write("l.csv", "label,description\ny,Why\nx,Ex\n"),
        "id_column": "key",
        "label_column": "topic",
        "source_column": "from",
        "target_column": "to",
    }
    graph = Graph.load(**options, text="T: {title}. {abstract}", edge_text="It {kind}.", directed=True)
    assert texts_of(graph) == {"a": "T: {abstract}. %s", "b": "T: B."}
    assert edges_of(graph) == {("a", "b", "It cites.")}
    assert (graph.labels.tolist(), graph.label_descriptions) == ([1, 0], ["Why", "Ex"])
    graph = Graph.load(**options, text="title,abstract", edge_text="kind", inverse=True)
    assert texts_of(graph) == {"a": "{abstract}\n%s", "b": "B"}
    assert edges_of(graph) == {("a", "b", "cites"), ("b", "a", "The inverse relation of cites")}
    for leak in ("topic", "title,TOPIC", "{title} ({topic})"):
        with pytest.raises(GofaError, match="leak"):
            Graph.load(**options, text=leak)
    with pytest.raises(GofaError, match="no column 'fold'"):
        Graph.load(**options, text="title", split_column="fold")


def test_load_collection_scopes_ids_and_keeps_graph_labels(write, edges_of):
    write("nodes.csv", "graph,id,text\nm1,0,C\nm2,0,O\nm1,1,H\nm2,1,H\n")
    write("edges.csv", "graph,source,target,text\nm2,0,1,bond\n")
    graph = Graph.load(write("graphs.csv", "graph,label,split\nm1,toxic,train\nm2,safe,test\n").parent)
    assert (graph.kind, graph.label_names, graph.get_split_parts("test").tolist()) == (
        "collection",
        ["safe", "toxic"],
        [1],
    )
    assert graph.node_texts(graph.part(1).nodes) == ["O", "H"]
    assert edges_of(graph) == {("m2/0", "m2/1", "bond"), ("m2/1", "m2/0", "bond")}
    assert graph.questions.select(["part", "label"]).to_pydict() == {"part": [0, 1], "label": ["toxic", "safe"]}


def test_load_edge_between_graphs_raises(write):
    with pytest.raises(GofaError, match="row 2: target 'b' is in another graph"):
        Graph.load(nodes=write("n.csv", "graph,id,text\n1,a,A\n2,b,B\n"), edges=write("e.csv", "source,target\na,b\n"))


def test_load_hub_parquet_reads_splits_and_class_names(write, tmp_path, monkeypatch):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})}
    for split, columns in {"train": ([1, 2], ["a", "b"], [1, -1]), "test": ([3], ["c"], [0])}.items():
        table = pa.table(list(columns), ["id", "text", "label"], metadata=metadata)
        pyarrow.parquet.write_table(table, write(f"nodes/{split}-00000-of-00001.parquet", ""))
    write("edges/train-00000-of-00001.parquet", encode_rows([{"source": 1.0, "target": 3.0}], "parquet"))
    calls = []
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda repo, **options: calls.append((repo, options["revision"])) or tmp_path,
    )
    graph = Graph.load("hf://datasets/me/pets@v1")
    assert set(calls) == {("me/pets", "v1")}
    assert (graph.label_names, graph.labels.tolist(), graph.get_split_nodes("test").tolist()) == (
        ["cat", "dog"],
        [1, -1, 0],
        [2],
    )
    assert (graph.get_edge(0), graph.has_edge_splits) == ((0, 2, 0), False)
    assert Graph.load(nodes="hf://me/pets/nodes/train-*.parquet").num_nodes == 2


def test_load_hub_offline_raises():
    with pytest.raises(GofaError, match="could not be fetched"):
        Graph.load("hf://datasets/nobody/nothing")


def test_load_inapplicable_option_raises(write, tmp_path):
    path = write("n.csv", CSV)
    with pytest.raises(GofaError, match="no option 'colour'"):
        Graph.load(path, colour="red")
    with pytest.raises(GofaError, match="directed does not apply to a prepared graph"):
        Graph.load(Graph.load(path, out=tmp_path / "graph").directory, directed=True)
