"""Turn the public copies of CiteSeer, Cora (CANE's) and two chat samples into the files that `gofa prepare` reads.

    python scripts/prepare_papers.py SOURCE OUT

SOURCE holds any of the directories citeseer, cora_cane, ultrachat200k and mt_bench; docs/datasets.md lists their files.
"""

import argparse
import csv
import gzip
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

CITESEER_CLASSES = {
    "Agents": "agents",
    "AI": "artificial intelligence",
    "DB": "databases",
    "HCI": "human-computer interaction",
    "IR": "information retrieval",
    "ML": "machine learning",
}
# The source numbers its classes without naming them. These names follow from class sizes and frequent words.
CORA_CLASSES = [
    "Neural Networks",
    "Reinforcement Learning",
    "Probabilistic Methods",
    "Theory",
    "Genetic Algorithms",
    "Case Based",
    "Rule Learning",
]
CITATION = "The connected two papers have a citation relationship."


def read_lines(path: Path) -> list[str]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return [line.strip() for line in file]


def read_json_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in read_lines(path) if line]


def write_table(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_citations(source: Path, papers: set[str], out: Path) -> None:
    pairs = [line.split() for line in read_lines(source) if line]
    known = [pair for pair in pairs if papers.issuperset(pair)]
    non_loops = [tuple(sorted(pair)) for pair in known if pair[0] != pair[1]]
    edges = sorted(set(non_loops))
    write_table(out / "edges.csv", "source,target,text", ((*edge, CITATION) for edge in edges))
    print(
        f"{out}: {len(papers)} papers, {len(edges)} undirected edges. Dropped {len(pairs) - len(known)} citations of "
        f"papers without text, {len(known) - len(non_loops)} self-loops and {len(non_loops) - len(edges)} repeats"
    )


def convert_citeseer(source: Path, out: Path) -> None:
    lines = read_lines(source / "citeseer_texts.txt.gz")
    splits = json.loads((source / "split.json").read_bytes())
    paper_splits = {paper: split for split, papers in splits.items() for paper in papers}
    papers = zip(lines[0::3], lines[1::3], lines[2::3], strict=True)
    nodes = [(paper, text, CITESEER_CLASSES[code], paper_splits[paper]) for paper, text, code in papers]
    write_table(out / "nodes.csv", "id,text,label,split", nodes)
    write_citations(source / "citeseer.cites", set(lines[0::3]), out)


def convert_cora_cane(source: Path, out: Path) -> None:
    papers = zip(read_lines(source / "data.txt.gz"), read_lines(source / "group.txt"), strict=True)
    nodes = [(str(index), text, group and CORA_CLASSES[int(group)]) for index, (text, group) in enumerate(papers)]
    descriptions = {name.replace("_", " "): text for name, text in csv.reader(read_lines(source / "categories.csv"))}
    write_table(out / "nodes.csv", "id,text,label", nodes)
    write_table(out / "labels.csv", "label,description", ((name, descriptions[name]) for name in CORA_CLASSES))
    write_citations(source / "graph.txt", {node[0] for node in nodes}, out)


def read_ultrachat(source: Path) -> list[dict]:
    rows = read_json_lines(source / "ultrachat_chunk_eval.jsonl")
    return [{"id": row["prompt_id"], "messages": row["messages"]} for row in rows]


def read_mt_bench(source: Path) -> list[dict]:
    questions = {row["question_id"]: row["turns"] for row in read_json_lines(source / "question.jsonl")}
    chats = []
    for row in read_json_lines(source / "gpt-4.jsonl"):
        messages = []
        for question, answer in zip(questions[row["question_id"]], row["choices"][0]["turns"], strict=True):
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        chats.append({"id": f"mt_bench-{row['question_id']}", "messages": messages})
    print(f"mt_bench: dropped {len(questions) - len(chats)} questions without answers")
    return chats


def main(source: Path, out: Path) -> None:
    converters = {"citeseer": convert_citeseer, "cora_cane": convert_cora_cane}
    readers = {"ultrachat200k": read_ultrachat, "mt_bench": read_mt_bench}
    graphs, logs = ([name for name in names if (source / name).is_dir()] for names in (converters, readers))
    if not graphs and not logs:
        raise SystemExit(f"{source} holds none of the directories citeseer, cora_cane, ultrachat200k and mt_bench")
    for name in graphs:
        converters[name](source / name, out / name)
    if chats := [chat for name in logs for chat in readers[name](source / name)]:
        out.mkdir(parents=True, exist_ok=True)
        (out / "chat.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats), encoding="utf-8")
        print(f"{out / 'chat.jsonl'}: {len(chats)} conversations")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
