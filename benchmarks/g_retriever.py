"""Train and score PyG's G-Retriever on a graph and a question file, for a given number of CPU seconds.

    python benchmarks/g_retriever.py GRAPH QUESTIONS [--seconds 200] [--backbone NAME] [--limit 64] [--json]

As in He et al. (2024), a question's subgraph is the prize-collecting Steiner tree of the triples near its topic, and
the backbone reads it as text beside a GAT's summary. The topic is given to it, by gofa's search for names. It trains
the GAT and a LoRA. Only its steps count as training time. It needs pandas and pcst_fast, whose wheels give wrong
trees under NumPy 2: install it with `pip install --no-binary pcst-fast pcst-fast`.
"""

import contextlib
import sys
import time
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas
import torch
import typer
from torch_geometric.data import Batch, Data
from torch_geometric.llm.models import LLM, GRetriever
from torch_geometric.llm.models.llm import EOS
from torch_geometric.llm.utils.backend_utils import retrieval_via_pcst
from torch_geometric.nn import GAT

from gofa.cli.output import JsonFlag, print_metrics
from gofa.embeddings.vectors import GraphVectors
from gofa.evaluation.open_answers import mark_text
from gofa.graphs import Graph
from gofa.retrieval.entity_linking import find_mentions
from gofa.retrieval.retriever import Retriever
from gofa.tasks.question_files import read_questions

BATCH_SIZE, LEARNING_RATE, MAX_NEW_TOKENS = 4, 5e-4, 24
HUB_DEGREE = 20  # the neighbourhood is not continued through such a node as "male"


class Subgraphs:
    def __init__(self, graph: Graph, hops: int) -> None:
        self.graph, self.hops, self.retriever = graph, hops, Retriever.shipped()
        self.vectors = GraphVectors.from_graph(graph, self.retriever.encoder)

    def inputs(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        trees, texts = zip(*(self._tree(row["question"]) for row in rows), strict=True)
        batch = Batch.from_data_list([Data(x=t.x, edge_index=t.edge_index, edge_attr=t.edge_attr) for t in trees])
        questions = [f"Question: {row['question']}\nAnswer: " for row in rows]
        tensors = {name: batch[name] for name in ("x", "edge_index", "batch", "edge_attr")}
        return {"question": questions, "additional_text_context": list(texts), **tensors}

    def _tree(self, question: str) -> tuple[Data, str]:
        graph = self.graph
        nodes = {
            node
            for mention in find_mentions(self.retriever.parse_question(graph, question))[:1]
            for node in mention.nodes
        } or {0}
        topics = set(nodes)
        for _ in range(self.hops):
            inner = [node for node in nodes if node in topics or graph.get_degree(node) <= HUB_DEGREE]
            nodes |= {other for node in inner for other in graph.get_neighbors(node).tolist()}
        members = np.array(sorted(nodes))
        edges = np.flatnonzero(np.isin(graph.edge_sources, members) & np.isin(graph.edge_targets, members))
        ends = np.searchsorted(members, [graph.edge_sources[edges], graph.edge_targets[edges]])
        relations = graph.edge_relations[edges]
        data = Data(
            x=torch.from_numpy(self.vectors.embed_nodes(members)), edge_index=torch.from_numpy(ends),
            edge_attr=torch.from_numpy(self.vectors.embed_relations(relations)), node_idx=members, edge_idx=edges,
        )  # fmt: skip
        node_table = pandas.DataFrame({"node_id": range(len(members)), "node_attr": graph.node_texts(members)})
        names = [graph.get_relation(relation).name for relation in relations]
        edge_table = pandas.DataFrame({"src": ends[0], "edge_attr": names, "dst": ends[1]})
        query = torch.from_numpy(self.retriever.encoder.encode([question])[0])
        return retrieval_via_pcst(data, query, node_table, edge_table)


def main(
    graph_directory: Path,
    questions: Path,
    seconds: float = 200,
    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    hops: int = 2,
    limit: int = 64,
    as_json: JsonFlag = False,
) -> None:
    graph, rng = Graph.open(graph_directory), np.random.default_rng(0)
    rows = read_questions(questions, graph).to_pylist()
    train, test = ([row for row in rng.permutation(rows) if row["split"] == split] for split in ("train", "test"))
    subgraphs, test = Subgraphs(graph, hops), test[:limit]
    width = subgraphs.vectors.embed_nodes(range(graph.num_nodes)).shape[1]
    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        llm = LLM(backbone, num_params=1, dtype=torch.float32)
    model = GRetriever(llm, GAT(width, 256, num_layers=4, out_channels=256, heads=4, edge_dim=width), use_lora=True)
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], LEARNING_RATE, weight_decay=0.05)
    spent = 0.0
    for step in count():
        if spent >= seconds:
            break
        batch = [train[(step * BATCH_SIZE + offset) % len(train)] for offset in range(BATCH_SIZE)]
        inputs, start = subgraphs.inputs(batch), time.process_time()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - 0.9 * spent / seconds)
        model(label=["; ".join(row["answers"]) for row in batch], **inputs).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        spent += time.process_time() - start
    model.eval()
    seen, marks, held, start = {answer for row in train for answer in row["answers"]}, [], [], time.process_time()
    for row in test:
        inputs = subgraphs.inputs([row])
        (text,) = model.inference(max_out_tokens=MAX_NEW_TOKENS, **inputs)
        marks.append(mark_text(text.partition(EOS)[0], row["answers"], lenient=True))
        held.append(any(f",{answer}\n" in inputs["additional_text_context"][0] for answer in row["answers"]))
    unseen = [hit for row, (hit, _) in zip(test, marks, strict=True) if seen.isdisjoint(row["answers"])]
    metrics = {"steps": step, "training CPU s": spent, "questions": len(test), "subgraph holds an answer": fmean(held)}
    metrics |= {"hits@1": fmean(hit for hit, _ in marks), "F1": fmean(f1 for _, f1 in marks)}
    metrics |= {"unseen answers": len(unseen), "hits@1 of those": fmean(unseen or [0])}
    print_metrics(metrics | {"CPU s a question": (time.process_time() - start) / len(test)}, as_json)


if __name__ == "__main__":
    typer.run(main)
