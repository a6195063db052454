"""Layouts of published graphs, each as a few synthetic rows in cases/."""

import json
import shlex
from pathlib import Path

import pytest

from gofa.graphs import Graph
from gofa.tasks.question_files import read_questions

CASES = Path(__file__).parent / "cases"
LINKED, LINKS_TO = "These two nodes are connected.", "The source node links to the target node."
TREES = "alder shades birch, birch shades cedar, brook waters alder, brook waters cedar, cedar shades brook"
STAFF = "Orla mentors Tavi, Tavi mentors Wren, Orla employs Wren"
VIEWERS = "--edges scores.csv --source-column viewerId --target-column filmId"
FILMS = f"--nodes films.csv --id-column filmId --text title {VIEWERS}"
SCORES = "viewer 1 - The Salt Orchard, viewer 1 - Paper Tide, viewer 2 - Paper Tide, viewer 2 - Late Ferry"
COOKING = "Ines Varga COOKS Barley soup, Omar Teague COOKS Fig tart, Ines Varga INVENTED Plum dumplings"
KITCHEN = "Ines Varga cooks Plum dumplings, Omar Teague cooks Barley soup, Ines Varga trained Omar Teague"
BAKERS = "Ines Varga > Omar Teague, Wren Abara > Omar Teague"
DRUGS = "Velorin targets QRT4, QRT4 linked to marsh fever"
PORT = "ORLA: A pilot. sails from OSTMERE: A port., TAVI: A cook. lives in OSTMERE: A port."
EVENTS = "Ostmere visits Brillow, Brillow praises Tarn, Ostmere visits Tarn"
RIVERS = "Ostmere place.rivers Lune Water, Ostmere place.rivers Tarn Beck, Brillow place.founder Edda Marsh"
PLANT = "part of type ObjectProperty, petal type Class, petal subClassOf leaf, flower type Class, leaf type Class, "
PLANT += "petal part of flower"
CLUBS = "Heron Rowers based in Ostmere, Heron Rowers founded in Ostmere, Heron Rowers races at Brillow"
PILOT = "Orla Venn: A ferry pilot. lives in Ostmere: A small port on the east coast."
CONCEPTS = "/c/en/heron /r/IsA /c/en/bird, /c/en/gull /r/IsA /c/en/bird, /c/en/heron /r/AtLocation /c/en/marsh"
TREATMENTS = "D1 treats M1, D2 treats M2, D1 binds G1, D2 binds G1"
TOWNS = "Ostmere - Brillow, Brillow - Tarn"
EMPTY_ENDPOINT, MARKERS = "edges with an empty endpoint", "null markers and spreadsheet errors (read as empty)"


@pytest.fixture
def prepare(gofa_command, monkeypatch, tmp_path):
    def run(directory, arguments):
        monkeypatch.chdir(CASES / directory)
        summary = json.loads(gofa_command("prepare", *shlex.split(arguments), "--out", tmp_path / "graph", "--json"))
        graph = Graph.open(tmp_path / "graph", check_all=True)
        assert summary["read_as"] == graph.read_as != []
        return graph

    return run


def format_edges(graph):
    texts, short = graph.node_texts(range(graph.num_nodes)), {LINKED: "-", LINKS_TO: ">"}
    edges = [(texts[u], graph.relations[r].text, texts[v]) for u, v, r in map(graph.get_edge, range(graph.num_edges))]
    return ", ".join(f"{u} {short.get(text, text)} {v}".replace("\n", ": ") for u, text, v in edges)


@pytest.mark.parametrize(
    ("directory", "arguments", "num_nodes", "directed", "edges"),
    [
        ("quotes-in-tsv", "nodes.tsv", 4, False, ""),
        ("triples-column-order", "relation_first.tsv --columns relation,head,tail", 4, True, TREES),
        ("triples-column-order", "relation_last.tsv --columns head,tail,relation", 4, True, TREES),
        ("triples-column-order", "train2id.txt --columns head,tail,relation", 3, True, "0 0 1, 2 0 1, 0 1 2"),
        (
            "weighted-edges-as-triples",
            "messages.txt --columns source,target,weight",
            5,
            False,
            "11 - 14, 12 - 13, 15 - 14, 11 - 13",
        ),
        (
            "weighted-edges-as-triples",
            "messages.txt --source-column 2 --target-column 1",
            5,
            False,
            "14 - 11, 13 - 12, 14 - 15, 13 - 11",
        ),
        ("triples-header-as-edge", "spo.csv", 3, True, STAFF),
        ("triples-header-as-edge", "from_to.csv", 3, True, STAFF),
        ("triples-header-as-edge", "from_to.csv --format triples", 3, True, STAFF),
        ("timed-triples", "events.tsv --columns head,relation,tail,other1", 3, True, EVENTS),
        ("headerless-edge-list", "comments.txt", 4, False, "10 - 20, 20 - 30, 30 - 40"),
        ("headerless-edge-list", "--edges spaces.txt", 4, False, "10 - 20, 20 - 30, 30 - 40"),
        ("headerless-edge-list", "--edges tabs.txt --directed", 4, True, "10 > 20, 20 > 30, 30 > 40"),
        ("mirrored-edges", "edges.csv", 6, False, "ash - bay, cove - dell, elm - fern"),
        (
            "repeated-table-option",
            "--nodes cooks.csv --nodes dishes.csv --edges cooked.csv --edges trained.csv",
            4,
            False,
            KITCHEN,
        ),
        ("repeated-table-option", ".", 4, False, KITCHEN),
        ("bipartite-id-collision", f"{FILMS} --source-type viewer --target-type film", 5, False, SCORES),
        ("neo4j-admin", "--nodes cooks.csv --nodes dishes.csv --edges rels.csv", 5, True, COOKING),
        ("neo4j-admin", ".", 5, True, COOKING),
        ("neo4j-apoc", "export.csv", 3, True, "Ines Varga COOKS Plum dumplings, Ines Varga COOKS Barley soup"),
        (
            "primekg-names-in-edges",
            "kg.csv --source-column x_id --target-column y_id --edge-text display_relation",
            3,
            False,
            DRUGS,
        ),
        ("graphrag-ids-are-titles", ". --id-column title --text title,description", 3, False, PORT),
        ("gephi-label-as-class", ".", 3, True, BAKERS),
        ("gephi-label-as-class", "--nodes nodes.csv --edges edges.csv --text Label", 3, True, BAKERS),
        (
            "kg-folder-entities-list",
            "kg",
            3,
            True,
            "pond weed feeds snail, snail feeds heron, pond weed avoids heron",
        ),
        ("gexf-gml", "pair.gexf", 2, False, "Orla - Tavi"),
        ("gexf-gml", "pair.gml", 2, False, "Orla - Tavi"),
        ("rdf", "people.nt", 2, True, "Orla knows Tavi"),
        ("rdf", "people.ttl", 2, True, "Orla knows Tavi"),
        ("metaqa-questions", "kb_quoted.txt", 3, True, 'Paper Tide made_by Tom Ives, "Quiet" Harbour made_by Tom Ives'),
        ("rog-per-question-graph", "test.jsonl", 5, True, RIVERS),
        ("card-trailing-comma", ".", 4, False, "1 - 2, 2 - 3, 3 - 4"),
        ("rdf-predicate-labels", "plants.ttl", 2, True, "foxglove: colour: purple visited by bumblebee"),
        ("owl-restriction", "plant.ttl", 6, True, PLANT),
        ("tinkerpop-graphml", "clubs.graphml", 3, True, CLUBS),
        ("gremlin-csv", ".", 3, True, "Ostmere ferry Brillow, Brillow ferry Ostmere, Tarn contains Ostmere"),
        ("lightrag-names", "graph.graphml", 2, False, PILOT),
        ("predicate-beside-relation", "edges.tsv", 3, True, "QRT4 interacts with VLN2, QRT4 causes marsh fever"),
        ("matrix-market", "general.mtx", 4, True, "1 > 2, 2 > 1, 2 > 3"),
        ("wrong-columns-advice", "facts.tsv --columns other1,relation,head,tail,other2", 4, True, CONCEPTS),
        ("index-column-triples", "kg.tsv", 5, True, TREATMENTS),
        ("index-column-triples", "kg.tsv --columns row,head,relation,tail", 5, True, TREATMENTS),
        ("node-link-direction", "trees.json --text name", 3, False, "bay - ash, cove - ash"),
        ("llamaindex-store", "property_graph_store.json", 3, True, "Orla Mentors Tavi, Tavi Lives in Ostmere"),
        ("llamaindex-store", "graph_store.json", 3, True, "Orla Mentors Tavi, Tavi Lives in Ostmere"),
        ("cytoscape-json", "elements.json", 3, False, TOWNS),
        ("cytoscape-json", "list.json", 3, False, TOWNS),
        (
            "cytoscape-json",
            "--nodes elements.json#elements.nodes --edges elements.json#elements.edges",
            3,
            False,
            TOWNS,
        ),
        ("obograph-json", "onto.json", 3, True, "heron is_a bird, beak part_of bird"),
        ("pajek", "towns.net", 3, False, TOWNS),
    ],
)
def test_prepare_published_layout_gives_expected_edges(prepare, directory, arguments, num_nodes, directed, edges):
    graph = prepare(directory, arguments)
    assert (graph.num_nodes, graph.directed, format_edges(graph), graph.label_names) == (num_nodes, directed, edges, [])


@pytest.mark.parametrize(
    ("directory", "arguments", "advice"),
    [
        ("triples-column-order", "relation_first.tsv", "--columns relation,head,tail$"),
        ("triples-column-order", "relation_last.tsv", "--columns head,tail,relation$"),
        ("triples-column-order", "train2id.txt", "if a column of numbers is the relation"),
        ("weighted-edges-as-triples", "messages.txt", "for example --columns source,target,other1$"),
        ("triples-column-order", "relation_last.tsv --format triples", "--columns head,tail,relation$"),
        ("triples-column-order", "train2id.txt --format triples", "if a column of numbers is the relation"),
        ("weighted-edges-as-triples", "messages.txt --format triples", "--columns source,target,other1$"),
        ("timed-triples", "events.tsv", "--columns head,relation,tail,other1$"),
        ("wrong-columns-advice", "facts.tsv", "for example --columns other1,relation,head,tail,other2$"),
        ("first-row-dropped", "spaces.txt", "row 1: 'Low Tide made_by Orla' has 4 fields, not 3"),
        ("first-row-dropped", "spaces.txt --no-header", "row 1: .* has 4 fields"),
        ("first-row-dropped", "spaces.txt --columns head,relation,tail", "row 1: .* has 4 fields"),
        ("first-row-dropped", "targets.sif", "row 1: .* has 4 fields"),
        ("same-title-two-types", ".", "--id-column title --merge-nodes$"),
        ("same-title-two-types", ". --id-column title", "row 3: id 'JORDAN' is repeated .* --merge-nodes"),
        ("tu-folder", "TOY", "is in the TU Dortmund format"),
        ("triples-in-a-cell", "claims.tsv", r"triples in each cell. Save it as JSON Lines"),
        ("sqlite-file", "--nodes band.sqlite", "is a database: pass .* as SOURCE"),
        ("headerless-edge-list", "--edges tabs.txt --source-column 10 --target-column 20", "Positions count from 1"),
        ("bipartite-id-collision", FILMS, "--source-type viewer --target-type film"),
        ("bipartite-id-collision", VIEWERS, "--source-type viewer --target-type film"),
        ("primekg-names-in-edges", "kg.csv", "--source-column and --target-column"),
        ("graphrag-ids-are-titles", ".", "--id-column title$"),
        ("graphrag-ids-are-titles", ". --unknown-nodes drop", "--id-column title$"),
    ],
)
def test_prepare_ambiguous_layout_names_the_option(prepare, directory, arguments, advice):
    with pytest.raises(SystemExit, match=advice):
        prepare(directory, arguments)


@pytest.mark.parametrize(
    ("directory", "arguments", "types"),
    [
        ("neo4j-admin", ".", {"Cook/1": "Cook", "Dish/1": "Dish"}),
        ("tinkerpop-graphml", "clubs.graphml", {"1": "club", "2": "town"}),
        ("gremlin-csv", ".", {"1": "port", "3": "county"}),
        ("short-rows-tsv", ".", {"G:1": "gene", "P:1": "process"}),
        ("neo4j-apoc", "export.csv", {"0": "Cook", "1": "Dish"}),
        (
            "primekg-names-in-edges",
            "kg.csv --source-column x_id --target-column y_id",
            {"drug/7": "drug", "illness/7": "illness"},
        ),
    ],
)
def test_prepare_typed_layout_stores_node_types(prepare, directory, arguments, types):
    graph = prepare(directory, arguments)
    assert [graph.type_names[kind] for kind in graph.node_types(graph.node_indices(types))] == list(types.values())


@pytest.mark.parametrize(
    ("directory", "arguments", "num_nodes", "edges", "left_out"),
    [
        ("excel-error-cells", "book.xlsx", 4, "alder - , clover - daisy", {MARKERS: 2, EMPTY_ENDPOINT: 1}),
        ("null-marker-ends", "routes.csv", 4, "1 - 2, 3 - 4", {EMPTY_ENDPOINT: 2}),
        ("null-marker-ends", "routes.csv --null-values ''", 5, r"1 - 2, 2 - \N, 3 - 4, \N - 4", {}),
        (
            "null-marker-ends",
            "staff.csv --source-column id --target-column boss",
            3,
            "Tavi - Orla",
            {EMPTY_ENDPOINT: 2},
        ),
        (
            "short-rows-tsv",
            ".",
            3,
            "QRT4 takes part in salt transport, QRT4 takes part in leaf growth",
            {"rows whose last fields are missing (read as empty)": 2},
        ),
        ("repeated-node-rows", ".", 2, "QRT4 takes part in salt transport", {"repeats of a node": 1}),
        (
            "same-title-two-types",
            ". --id-column title --merge-nodes",
            2,
            "JORDAN: A pilot.: A river. Jordan sails from Ostmere. OSTMERE: A port.",
            {"node rows merged into an earlier one": 1},
        ),
        (
            "same-file-nodes-and-edges",
            "graph.yaml",
            5,
            "Alder Works makes Awl. Price: 4.5., Birch Forge makes Plane. Price: 30.",
            {EMPTY_ENDPOINT: 1},
        ),
    ],
)
def test_prepare_irregular_rows_are_counted(prepare, directory, arguments, num_nodes, edges, left_out):
    graph = prepare(directory, arguments)
    assert (graph.num_nodes, format_edges(graph), graph.header.left_out) == (num_nodes, edges, left_out)


@pytest.mark.parametrize(
    ("directory", "ids"),
    [
        ("card-open-quote", ["a", "b", "c", "d"]),
        ("card-jsonl-mixed-ids", ["1", "b"]),
        ("card-jsonl-date-ids", ["2020-01-01", "2020-01-02"]),
    ],
)
def test_prepare_data_set_with_card_equals_plain_file(prepare, directory, ids):
    graph = prepare(directory, ".")
    assert graph.node_ids(range(graph.num_nodes)) == ids
    assert graph.fingerprint == Graph.load(next(Path().glob("nodes.*"))).fingerprint


def test_prepare_sqlite_file_needs_no_option(prepare):
    graph = prepare("sqlite-file", "band.sqlite")
    assert (graph.num_nodes, graph.num_edges, graph.relations[0].text) == (3, 2, "has artist")


def test_prepare_parquet_uuids_become_canonical_strings(prepare):
    graph = prepare("parquet-uuid-ids", ".")
    assert (graph.num_nodes, graph.num_edges, graph.node_ids([0])) == (3, 2, ["9f000000-0000-4000-8000-000000000001"])


def test_prepare_label_sets_and_numbers_are_detected(prepare):
    for name, sets in (("films.csv", [[0, 1], [1], [0]]), ("films.jsonl", [[0, 1], [0, 1], [0]])):
        graph = prepare("multi-label", name)
        assert (graph.label_kind, graph.label_names, graph.label_sets(range(3))) == ("set", ["comic", "tragic"], sets)
    assert prepare("multi-label", "numbers.csv").labels.tolist() == [0, 0, 1]
    assert prepare("multi-label", "numbers.csv --label-kind number").label_numbers(range(3)).tolist() == [1, 1, 2]


@pytest.mark.parametrize("name", ["qa_test.txt", "qa_test_with_header.tsv"])
def test_read_questions_bar_separated_answers_become_lists(prepare, name):
    questions = read_questions(Path(name), prepare("metaqa-questions", "kb.txt"))
    assert questions["answers"].to_pylist() == [["Jun Pell", "Ada Roe"], ["Mira Okoro"]]


def test_read_questions_file_named_test_sets_split(prepare):
    questions = read_questions(Path("qa_test.tsv"), prepare("question-file-split", "kb.txt"))
    assert questions["split"].to_pylist() == ["test"] * 12


def test_prepare_question_graphs_gives_collection(prepare):
    answers = [["Lune Water", "Tarn Beck"], ["Edda Marsh"]]
    graph = prepare("rog-per-question-graph", "test.jsonl")
    assert (graph.num_parts, graph.questions["answers"].to_pylist()) == (2, answers)
    assert graph.questions["split"].to_pylist() == ["test", "test"]
    assert [graph.node_texts(nodes) for nodes in graph.questions["nodes"].to_pylist()] == [["Ostmere"], ["Brillow"]]
    merged = prepare("rog-per-question-graph", "merged.csv")
    assert read_questions(Path("answers_as_lists.jsonl"), merged)["answers"].to_pylist() == answers


@pytest.mark.parametrize(
    ("directory", "name", "conversations", "left_out"),
    [
        (
            "chat-rejected-answers",
            "rated.json",
            [["Legs on a spider?", "Eight."]],
            {"conversations that are marked as bad": 1},
        ),
        (
            "chat-rejected-answers",
            "pairs.json",
            [["Hello", "Hi.", "Legs on an ant?", "Six."], ["Legs on a spider?", "Eight."]],
            {"rejected answers": 2},
        ),
        ("chat-tool-roles", "tools.json", [["Is the ferry late?", "No, it is on time."]], {"tool messages": 2}),
        ("chat-tool-roles", "parts.jsonl", [["Is the ferry late?", "No."]], {}),
    ],
)
def test_prepare_chat_log_counts_dropped_messages(prepare, directory, name, conversations, left_out):
    graph = prepare(directory, name)
    assert [graph.node_texts(graph.get_part_nodes(part)) for part in range(graph.num_parts)] == conversations
    assert graph.header.left_out == left_out
