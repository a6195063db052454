"""Turn Wikipedia passages into a graph that `gofa prepare` reads, linking each to the titles that it mentions.

python scripts/prepare_passages.py SOURCE/wiki_passages OUT
"""

import gzip
import json
import re
from pathlib import Path

import typer
from prepare_papers import write_table

CORPUS = "2wikimultihopqa_corpus.json.gz"
MENTION = "One of the connected two articles mentions the other."
MAX_TITLE_WORDS = 8
# The source was split into words and joined again, which moved the spaces around these marks.
REPAIRS = [
    (r"(?<=\S)\( ", " ("),
    (r"(?<=\w)- (?=\w)", "-"),
    (r'(?<=\S)" ([^"]*)"', r' "\1"'),
    (r" (?=['\u2019]s\b)", ""),
]


def repair_spacing(text: str) -> str:
    for pattern, replacement in REPAIRS:
        text = re.sub(pattern, replacement, text)
    return text


def find_mentioned_titles(text: str, titles: dict[str, int]) -> set[int]:
    """Return the passages whose titles occur in `text`. One-word titles are skipped, since most are common words."""
    words = re.findall(r"\w+", text)
    spans = (words[start : start + size] for start in range(len(words)) for size in range(2, MAX_TITLE_WORDS + 1))
    return {titles[key] for span in spans if len(span) > 1 and (key := " ".join(span)) in titles}


def main(source: Path, out: Path) -> None:
    passages = json.loads(gzip.decompress((source / CORPUS).read_bytes()))
    texts = [repair_spacing(passage["text"]) for passage in passages]
    titles = {" ".join(re.findall(r"\w+", passage["title"])): number for number, passage in enumerate(passages)}
    pairs = {(number, other) for number, text in enumerate(texts) for other in find_mentioned_titles(text, titles)}
    edges = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
    write_table(out / "nodes.csv", "id,text", enumerate(texts))
    write_table(out / "edges.csv", "source,target,text", ((*edge, MENTION) for edge in edges))
    print(f"{out}: {len(texts)} passages, {len(edges)} undirected edges")


if __name__ == "__main__":
    typer.run(main)
