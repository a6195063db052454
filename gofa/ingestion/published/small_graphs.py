"""Collections of small graphs. A node's id is `GRAPH/NODE`."""

import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.rows import ROW_NUMBER_COLUMN, abbreviate, attach_origin
from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.ingestion.published import parsing
from gofa.ingestion.published.conversion import Conversion, define_data_set
from gofa.ingestion.published.parsing import attribute_errors_to
from gofa.ingestion.published.pickles import read_pt
from gofa.ingestion.published.raw_files import RawFile, make_hub_file
from gofa.ingestion.readers.arrow_tables import iter_arrow_records, make_parquet_reader
from gofa.ingestion.readers.chats import Conversation, build_chats

_SEEDED_SPLIT = "the graphs get a seeded 60/20/20 split"
_TRIPLE = re.compile(r"\s*\(([^;()]+);([^;()]+);([^;()]+)\)")
_STANCES = ("support", "counter")
_STANCE_QUESTION = (
    "Argument 1: {arg1}\nArgument 2: {arg2}\n"
    "Do argument 1 and argument 2 support or counter each other? Please only answer support or counter."
)
_BATCH_ROWS = 1 << 16
_NODE_COLUMNS = ("id", "text", "part")
_EDGE_COLUMNS = ("source", "target", "text", "name")


def _build_part_table(ids: list[str], split_file: Path | None) -> pa.Table:
    """`split_file` lists each split's ids. The seeded split is drawn as G-Retriever draws its own."""
    if split_file is None:
        held_out, train = np.split(np.random.RandomState(42).permutation(len(ids)), [-(-2 * len(ids) // 5)])
        test, val = np.split(np.random.RandomState(42).permutation(held_out), [-(-len(held_out) // 2)])
        return pa.table({"id": ids, "split": parsing.encode_splits(len(ids), train, val, test)})
    with attribute_errors_to(split_file):
        split_ids = read_pt(split_file)
        members = [np.flatnonzero(np.isin(ids, np.asarray(split_ids[split], np.int64).astype(str))) for split in SPLITS]
        codes = parsing.encode_splits(len(ids), *members)
    if (codes < 0).any():
        raise GofaError(f"{split_file} puts the graph {ids[codes.argmin()]} in no split, so it is for other data")
    return pa.table({"id": ids, "split": codes})


@define_data_set(
    arguments=make_hub_file("explagraph/train_dev.tsv"),
    splits=make_hub_file("explagraph/expla_graph_split.pt", substitute=_SEEDED_SPLIT),
)
def convert_expla_graph(conversion: Conversion, arguments: Path, splits: Path | None) -> StoredGraph:
    nodes, edges, questions = [], [], []
    for number, row in enumerate(parsing.read_columns(arguments, "arg1", "arg2", "label", "graph").to_pylist()):
        part, stance = str(number), row["label"].lower()
        triples = [[word.strip().lower() for word in triple] for triple in _TRIPLE.findall(row["graph"])]
        location = f"{arguments}, row {row[ROW_NUMBER_COLUMN]}"
        if not triples or _TRIPLE.sub("", row["graph"]):
            raise GofaError(f"{location}: {abbreviate(row['graph'])} is not (head; relation; tail)...")
        if stance not in _STANCES:
            raise GofaError(f"{location}: the label {abbreviate(stance)} is not support or counter")
        concepts = dict.fromkeys(concept for head, _, tail in triples for concept in (head, tail))
        nodes += [(f"{part}/{concept}", f"Common sense concept: {concept}", part) for concept in concepts]
        edges += [
            (f"{part}/{head}", f"{part}/{tail}", f"Common sense relation: {name}", name) for head, name, tail in triples
        ]
        questions.append((part, _STANCE_QUESTION.format(**row), f"{stance}.", stance))
    return conversion.build(
        parsing.build_string_table(nodes, *_NODE_COLUMNS, origin=arguments),
        parsing.build_string_table(edges, *_EDGE_COLUMNS, origin=arguments),
        parts=_build_part_table([question[0] for question in questions], splits),
        questions=parsing.build_string_table(questions, "part", "question", "answer", "label", origin=arguments),
        directed=True,
    )


@define_data_set(
    scenes=make_hub_file("scenegraph/sceneGraphs.zip").get_member("train_sceneGraphs.json"),
    questions=make_hub_file("scenegraph/questions.csv"),
    splits=make_hub_file("scenegraph/scene_graph_split.pt", substitute=_SEEDED_SPLIT),
)
def convert_scene_graph(conversion: Conversion, scenes: Path, questions: Path, splits: Path | None) -> StoredGraph:
    """An image is stored once, however many questions it has."""
    question_table = parsing.read_columns(questions, "image_id", "question", "answer", "full_answer")
    parsing.check_nonempty(question_table, questions, "question", "answer", "full_answer")
    nodes, edges = [], []
    with attribute_errors_to(scenes):
        images = parsing.read_json(scenes)
        requested_images = question_table["image_id"].unique().to_pylist()
        if absent := [image for image in requested_images if image not in images]:
            raise GofaError(f"{questions} asks about the image {absent[0]!r}, which is not in {scenes}")
        nonempty_images = [image for image in requested_images if images[image]["objects"]]
        for image in nonempty_images:
            for key, scene_object in images[image]["objects"].items():
                attributes = (
                    f"attribute: {', '.join(scene_object['attributes'])}; " if scene_object["attributes"] else ""
                )
                box = ", ".join(str(scene_object[side]) for side in "xywh")
                text = f"Object in an image. Name: {scene_object['name']}; {attributes}(x,y,w,h): ({box})"
                nodes.append((f"{image}/{key}", text, image))
                for relation in scene_object["relations"]:
                    other, name = f"{image}/{relation['object']}", relation["name"]
                    edges.append((f"{image}/{key}", other, f"Relation between two objects: {name}", name))
        node_table = parsing.build_string_table(nodes, *_NODE_COLUMNS, origin=scenes)
        edge_table = parsing.build_string_table(edges, *_EDGE_COLUMNS, origin=scenes)
    valid_questions = question_table.filter(np.isin(question_table["image_id"].to_pylist(), nonempty_images))
    conversion.left_out["images without questions"] = len(images) - len(requested_images)
    conversion.left_out["questions about images without objects"] = len(question_table) - len(valid_questions)
    valid_questions = valid_questions.rename_columns({"image_id": "part", "answer": "label", "full_answer": "answer"})
    return conversion.build(
        node_table,
        edge_table,
        parts=_build_part_table(nonempty_images, splits),
        questions=attach_origin(valid_questions, questions),
        directed=True,
    )


@define_data_set(articles=make_hub_file("wikiGraph/wikiGraph.json"))
def convert_wiki_graph(conversion: Conversion, articles: Path) -> StoredGraph:
    graphs = parsing.read_json(articles)

    def iter_nodes() -> Iterator[tuple[str, ...]]:
        for part, graph in enumerate(graphs):
            conversion.left_out["graphs without nodes"] += not graph["entities"]
            for key, entity in graph["entities"].items():
                yield f"{part}/{key}", f"This node describes {entity['name']}. {entity['desc']}", str(part)

    def iter_edges() -> Iterator[tuple[str, ...]]:
        for part, graph in enumerate(graphs):
            for relation in graph["relations"]:
                name, detail = relation["general_relation"], relation["specific_relation"]
                text = f"The source node {name} target node. Specifically, {detail}"
                inverse_text = f"The target node {name} source node. Specifically, {detail}"
                yield f"{part}/{relation['source']}", f"{part}/{relation['target']}", text, name, inverse_text

    def iter_tables(rows: Iterator[tuple[str, ...]], *names: str) -> Iterator[pa.Table]:
        with attribute_errors_to(articles):
            while batch := list(islice(rows, _BATCH_ROWS)):
                yield parsing.build_string_table(batch, *names, origin=articles)

    node_tables, edge_tables = (
        iter_tables(iter_nodes(), *_NODE_COLUMNS),
        iter_tables(iter_edges(), *_EDGE_COLUMNS, "inverse_text"),
    )
    return conversion.build(node_tables, edge_tables, directed=True, unknown_nodes="drop")


@define_data_set(shards=RawFile("data/train_sft-*.parquet", repo="HuggingFaceH4/ultrachat_200k"))
def convert_ultrachat200k(conversion: Conversion, shards: list[Path]) -> StoredGraph:
    """Conversations are split 70/10/20 by their prompt, so that those with the same one stay together."""

    def iter_conversations() -> Iterator[Conversation]:
        for shard in shards:
            with attribute_errors_to(shard):
                for row, record in iter_arrow_records(make_parquet_reader(shard)):
                    tenth = zlib.crc32(record["prompt"].encode()) % 10
                    yield Conversation(None, record["messages"], SPLITS[(tenth >= 7) + (tenth >= 8)], str(shard), row)

    return build_chats(iter_conversations(), **conversion.options)
