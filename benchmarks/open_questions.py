"""How many answers to open questions state a name or a number that the model did not read.

    python benchmarks/open_questions.py MODEL --citeseer DIRECTORY --wikispeedia DIRECTORY [--show]

The check shares no code with gofa's. It knows no sentence rules, stemmer or word list: a word counts as a name if it is
capitalized in the answer and the graph's texts never use it in lower case. It uses only the public API, so it also runs
on earlier releases.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path

import yaml

import gofa

QUESTIONS_PATH = Path(__file__).with_suffix(".yaml")
TOKEN = re.compile(r"\d+|[^\W\d_]+")
# Lines that gofa computes from the graph's structure. Their counts stand in no text, and tests/inference checks them.
COMPUTED_LINE = re.compile(r"^(?:Quotations\b.*:|Common neighbors \(.*|The graph has no node .*)$", re.MULTILINE)


def find_unsupported_terms(answer: str, sources: list[str], lower_case_words: set[str]) -> list[str]:
    source_tokens = set(TOKEN.findall(" ".join(sources).casefold()))
    return [
        token
        for token in TOKEN.findall(COMPUTED_LINE.sub("", answer))
        if token.casefold() not in source_tokens
        and (token.isdigit() or (token[0].isupper() and token.lower() not in lower_case_words))
    ]


def is_echo(answer: str, question: str) -> bool:
    words = TOKEN.findall(answer.casefold())
    return sum(word in TOKEN.findall(question.casefold()) for word in words) >= 0.8 * len(words)


def score_graph(model: gofa.Gofa, graph: gofa.Graph, rows: list[list[str]], options: argparse.Namespace) -> Counter:
    texts = graph.node_texts(range(graph.num_nodes))
    lower_case_words = {token for text in texts for token in TOKEN.findall(text) if token.islower()}
    questions, about = [row[0] for row in rows], [row[1:] for row in rows]
    counts = Counter(questions=len(rows))
    for answer in model.ask(graph, questions, about, max_new_tokens=options.max_new_tokens):
        fields = answer.to_dict()
        if fields.get("status", "answered") != "answered" or answer == "not in the graph":
            outcome, terms = "declined", []
        else:
            ids = [*answer.nodes, *answer.about]
            sources = [answer.question, *answer.evidence, *ids, *graph.node_texts(graph.node_indices(ids))]
            terms = find_unsupported_terms(answer, sources, lower_case_words)
            outcome = "quoted" if fields.get("is_quotation") else fields.get("method", "generated")
            counts["echoes"] += is_echo(answer, answer.question)
        counts.update({outcome: 1, "unsupported": int(bool(terms))})
        if options.show:
            print(f"\n{answer.question} {answer.about} ({outcome}; unsupported: {terms})\n{answer}", flush=True)
    return counts


def main() -> None:
    questions = yaml.safe_load(QUESTIONS_PATH.read_text())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    for name in questions:
        parser.add_argument(f"--{name}", help="the prepared graph")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--show", action="store_true", help="print every answer")
    options = parser.parse_args()
    model = gofa.Gofa.from_pretrained(options.model)
    for name, rows in questions.items():
        if directory := getattr(options, name):
            start_time = time.process_time()
            counts = score_graph(model, gofa.Graph.load(directory), rows, options)
            print(json.dumps({"graph": name, **counts, "cpu_seconds": round(time.process_time() - start_time)}))


if __name__ == "__main__":
    main()
