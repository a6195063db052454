"""Small invented copies of the thirteen published data sets, in their raw formats.

After `write_miniatures(directory)`, every name loads offline with `GOFA_DATA=directory`. Node i of a network has class
i mod the number of classes, and links to nodes i + 1 and i + 7. Each five nodes are train, train, train, val, test.
"""

import csv
import gzip
import io
import json
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from torch_geometric.data import Data

NUM_NODES = 100
NUM_RELATIONS = 12
NUM_GRAPHS = 40
NODES = np.arange(NUM_NODES)
LINKS = np.stack([NODES.repeat(2), (NODES[:, None] + [1, 7]).ravel() % NUM_NODES])
TRIPLES = [(head, number % NUM_RELATIONS, tail) for number, (head, tail) in enumerate(LINKS.T.tolist())]
WIKICS_CLASSES = [f"Field {number}" for number in range(10)]


def build_split_masks(count=NUM_NODES):
    fifth = np.arange(count) % 5
    return {"train": fifth < 3, "val": fifth == 3, "test": fifth == 4}


def format_label_file(names):
    return json.dumps([{"name": name, "description": f"is about {name}."} for name in names])


def format_numbered_labels(word, count):
    return format_label_file(f"{word} {number}" for number in range(count))


def format_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def compress_text(text):
    return gzip.compress(text.encode(), mtime=0)


def capture_bytes(write, *arguments):
    file = io.BytesIO()
    write(file, *arguments)
    return file.getvalue()


def serialize_pt(value):
    return capture_bytes(lambda file: torch.save(value, file))


def serialize_npy(values):
    return capture_bytes(np.save, np.ascontiguousarray(values))


def build_zip(members, directory=""):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(directory + name, content)

    return capture_bytes(write)


def _generate_papers(num_classes):
    """Only the first of the ten splits is the one to use."""
    splits = {
        f"{split}_masks": [torch.tensor(np.roll(mask, n)) for n in range(10)]
        for split, mask in build_split_masks().items()
    }
    data = Data(
        x=torch.zeros(NUM_NODES, 4),
        y=torch.tensor(NODES % num_classes),
        edge_index=torch.tensor(np.concatenate([LINKS, LINKS[::-1, :20], LINKS[:, :5]], axis=1)),
        raw_texts=[f"Title {node} : We study topic {node % num_classes} in depth." for node in NODES],
        category_names=np.array([f"Topic_{node % num_classes}" for node in NODES]),
        label_names=[np.str_(f"Topic_{number}") for number in range(num_classes)],
        **splits,
    )
    return serialize_pt(data)


def generate_cora():
    return {"cora.pt": _generate_papers(7), "cora_node.json": format_numbered_labels("Topic", 7)}


def generate_pubmed():
    return {"pubmed.pt": _generate_papers(3), "pubmed.json": format_label_file(["Type 2", "Experimental", "Type 1"])}


def generate_arxiv():
    members = {
        "raw/edge.csv.gz": format_csv(LINKS.T),
        "raw/node-label.csv.gz": format_csv(NODES[:, None] % 40),
        "mapping/nodeidx2paperid.csv.gz": format_csv(
            [("node idx", "paper id"), *((node, 9000 - node) for node in NODES)]
        ),
    }
    for split, mask in zip(("train", "valid", "test"), build_split_masks().values(), strict=True):
        members[f"split/time/{split}.csv.gz"] = format_csv(NODES[mask, None])
    lines = [f'{9000 - node}\ttitle {node}\t"Topic {node % 40}" is what we study.\n' for node in range(NUM_NODES + 3)]
    return {
        "arxiv.zip": build_zip({name: compress_text(text) for name, text in members.items()}, "arxiv/"),
        "titleabs.tsv": "titleabs.tsv\0\0ustar\0\0" + "".join(reversed(lines)) + "\0" * 64,
        "arxiv.json": format_numbered_labels("Area", 40),
    }


def generate_wikics():
    splits = {split: [np.roll(mask, n).tolist() for n in range(20)] for split, mask in build_split_masks().items()}
    data = {
        "features": [[0.5, 0.25]] * NUM_NODES,
        "labels": (NODES % 10).tolist(),
        "links": LINKS[1].reshape(-1, 2).tolist(),
        "train_masks": splits["train"],
        "val_masks": splits["val"],
        "stopping_masks": [[False] * NUM_NODES] * 20,
        "test_mask": splits["test"][0],
    }
    pages = [
        {"id": 500 + node, "title": f"Page_{node}", "label": WIKICS_CLASSES[node % 10], "outlinks": []}
        | {"tokens": ["a", "page", "on", "field", str(node % 10)]}
        for node in range(NUM_NODES)
    ]
    return {
        "data.json": json.dumps(data),
        "metadata.json": json.dumps({"labels": dict(enumerate(WIKICS_CLASSES)), "nodes": pages}),
        "wikics.json": format_label_file(name.lower() for name in reversed(WIKICS_CLASSES)),
    }


def generate_products(has_rows=True):
    """The adjacency is pickled under torch_sparse's class names, without that package."""
    modules = {"torch_sparse": SimpleNamespace()}

    def instance(module, name, **state):
        kind = type(name, (), {"__module__": module})
        modules[module] = SimpleNamespace(**{name: kind})
        value = kind()
        vars(value).update(state)
        return value

    rows, columns = torch.tensor(LINKS)
    matrix = {"_row": rows if has_rows else None, "_rowptr": torch.arange(NUM_NODES + 1) * 2, "_col": columns}
    storage = instance("torch_sparse.storage", "SparseStorage", **matrix, _value=None, _sparse_sizes=(NUM_NODES,) * 2)
    data = Data(
        x=torch.zeros(NUM_NODES, 4),
        y=torch.tensor(NODES[:, None] % 47),
        adj_t=instance("torch_sparse.tensor", "SparseTensor", storage=storage),
        num_nodes=NUM_NODES,
        **{f"{split}_mask": torch.tensor(mask) for split, mask in build_split_masks().items()},
    )
    with mock.patch.dict(sys.modules, modules):
        graph = serialize_pt(data)
    texts = [
        (f"B{node}", 3 * node, f"Item {node}" if node else "", f'A 5" thing,\nof kind {node % 47}') for node in NODES
    ]
    return {
        "ogbn-products_subset.pt": graph,
        "ogbn-products_subset.csv.gz": compress_text(format_csv([("uid", "nid", "title", "content"), *texts])),
        "products.json": format_label_file(f"Aisle {number}" for number in range(46) if number != 24),
    }


def _format_triple_files(entity, relation):
    return {
        f"{split}.txt": "".join(
            f"{entity.format(head)}\t{relation.format(kind)}\t{entity.format(tail)}\n"
            for head, kind, tail in np.array(TRIPLES)[mask]
        )
        for split, mask in zip(("train", "valid", "test"), build_split_masks(len(TRIPLES)).values(), strict=True)
    }


def _format_relation_labels():
    """In order of first appearance in the training triples."""
    kinds = dict.fromkeys(np.array(TRIPLES)[build_split_masks(len(TRIPLES))["train"], 1])
    return format_label_file(f"kind {kind}" for kind in kinds)


def generate_fb15k237():
    """Entity 0 has no description, and the last one has no record."""
    entities = {
        f"/m/0{node}": {
            "alternatives": [f"T{node}", f"No. {node}"],
            "description": f"the thing numbered {node}" if node else None,
            "label": f"Thing {node}",
            "wikidata_id": f"Q{node}",
            "wikipedia": None,
        }
        for node in NODES[:-1]
    }
    files = {"entity2wikidata.json": json.dumps(entities), "fb15k237.json": _format_relation_labels()}
    return files | _format_triple_files("/m/0{}", "/thing/part_of./whole/kind_{}")


def generate_wn18rr():
    entities = "".join(f'{node:08}\tword {node}, a sense, number {node}; "an example"\n' for node in NODES)
    return {
        "entity2text.txt": entities,
        "wn18rr.json": _format_relation_labels(),
        **_format_triple_files("{:08}", "_kind_{}"),
    }


def generate_expla_graph():
    rows = [
        (
            f"Idea {number} is good.",
            f'Idea {number} is "{("helpful", "harmful")[number % 2]}".',
            ("support", "counter")[number % 2],
            f"(Idea {number}; causes; change)(change; is a; {('gain', 'loss')[number % 2]})(idea {number}; is a; plan)",
        )
        for number in range(NUM_GRAPHS)
    ]
    splits = {split: torch.tensor(np.flatnonzero(mask)) for split, mask in build_split_masks(NUM_GRAPHS).items()}
    return {
        "train_dev.tsv": format_csv([("arg1", "arg2", "label", "graph"), *rows], "\t"),
        "expla_graph_split.pt": serialize_pt(splits),
    }


def generate_scene_graph():
    """Image 2000 has no edges, and the last image has no questions."""
    images = 2000 + np.arange(NUM_GRAPHS)
    scenes = {}
    for image in range(2000, 2001 + NUM_GRAPHS):
        relations = [{"name": "on", "object": "8"}, {"name": "near", "object": "8"}] if image > 2000 else []
        cup = {
            "name": "cup",
            "x": 104,
            "y": 1,
            "w": 17,
            "h": 167,
            "attributes": ["red", "small"],
            "relations": relations,
        }
        desk = {"name": "desk", "x": 0, "y": 9, "w": 300, "h": image, "attributes": [], "relations": []}
        scenes[image] = {"width": 500, "height": 375, "objects": {"9": cup, "8": desk}}
    asked = [("What is red?", "cup", "The cup is red."), ("Is there a desk?", "yes", "Yes, there is a desk.")]
    rows = [(image, *question) for question in asked for image in images]
    return {
        "sceneGraphs.zip": build_zip({"train_sceneGraphs.json": json.dumps(scenes), "val_sceneGraphs.json": "{}"}),
        "questions.csv": format_csv([("image_id", "question", "answer", "full_answer"), *rows]),
        "scene_graph_split.pt": serialize_pt(
            {split: images[mask] for split, mask in build_split_masks(NUM_GRAPHS).items()}
        ),
    }


def generate_ultrachat200k():
    rows = []
    for number in range(NUM_GRAPHS):
        messages = []
        for turn in range(3):
            messages.append({"content": f"What is {number} plus {turn}?", "role": "user"})
            messages.append({"content": f"It is {number + turn}.", "role": "assistant"})
        rows.append({"prompt": messages[0]["content"], "prompt_id": f"{number:064x}", "messages": messages})
    return {
        f"train_sft-0000{shard}-of-00002-0123abcd.parquet": capture_bytes(
            lambda file, part: pyarrow.parquet.write_table(pa.Table.from_pylist(part), file), rows[shard::2]
        )
        for shard in range(2)
    }


def generate_wiki_graph():
    """Entities come out of order, and an edge's ends are numbers or strings."""
    graphs = [
        {
            "entities": {key: {"name": f"Place {number}-{key}", "desc": "It is a small town."} for key in "204135"},
            "relations": [
                {"source": node, "target": str(node + 1), "general_relation": "borders"}
                | {"specific_relation": f"a road of {number + node} miles joins them."}
                for node in range(5)
            ],
        }
        for number in range(NUM_GRAPHS)
    ]
    return {"wikiGraph.json": json.dumps(graphs)}


def generate_mag240m():
    """Even papers below 200 are the network. Paper 1 cites paper 0, and 3 cites 1; paper 5 is a hidden test paper."""
    count, splits = 2 * NUM_NODES, build_split_masks()
    classes = np.full(count, np.nan)
    classes[::2], classes[5] = NODES % 12, -1
    valid = np.concatenate([NODES[splits["val"]], NODES[splits["test"]]])
    members = {
        "meta.pt": serialize_pt({"paper": count}),
        "split_dict.pt": serialize_pt(
            {"train": 2 * NODES[splits["train"]], "valid": 2 * valid, "test-whole": np.array([5])}
        ),
        "processed/paper___cites___paper/edge_index.npy": serialize_npy(
            np.concatenate([2 * LINKS, [[1, 3], [0, 1]]], axis=1)
        ),
        "processed/paper/node_label.npy": serialize_npy(classes),
    }
    texts = [
        (paper, 70 + paper, f"Title {paper}", f"On paper {paper}, briefly." if paper else "") for paper in range(count)
    ]
    return {
        "mag240m_kddcup2021.zip": build_zip(members, "mag240m_kddcup2021/"),
        "mag240m_mapping.zip": build_zip(
            {"text.csv": format_csv([("idx", "paperid", "title", "abstract"), *texts])}, "mag240m_mapping/"
        ),
        "mag240m.json": format_numbered_labels("Area", 153),
    }


def generate_wikikg90m():
    """As published, it has no test triples."""
    triples, is_val = np.array(TRIPLES), build_split_masks(len(TRIPLES))["val"]
    arrays = {"train_hrt.npy": triples[~is_val], "val_hr.npy": triples[is_val, :2], "val_t.npy": triples[is_val, 2]}
    entities = [(node, f"Q{node}", f"Thing {node}", f"thing, number {node}" if node else "") for node in NODES]
    relations = [(kind, f"P{kind}", f"kind {kind}", f"the two are of kind {kind}") for kind in range(NUM_RELATIONS)]
    texts = {
        "entity.csv": format_csv([("idx", "entity", "title", "desc"), *entities]),
        "relation.csv": format_csv([("idx", "relation", "title", "desc"), *relations]),
    }
    return {
        "wikikg90m-v2.zip": build_zip(
            {name: serialize_npy(values) for name, values in arrays.items()}, "wikikg90m-v2/processed/"
        ),
        "wikikg90mv2_mapping.zip": build_zip(texts, "wikikg90mv2_mapping/"),
    }


GENERATORS = {name.removeprefix("generate_"): value for name, value in vars().items() if name.startswith("generate_")}


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def write_miniatures(directory):
    for name, generate_files in GENERATORS.items():
        write_files(Path(directory, name), generate_files())
    return Path(directory)
