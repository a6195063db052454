"""Evidence lines for the decoder, built without the retriever.

They come from the sample's texts and edges alone, so they reveal nothing that a task has hidden.
"""

import operator
from collections.abc import Iterable, Sequence

from gofa.data.formats import NODE_PREFIX
from gofa.graphs import Graph
from gofa.graphs.text import extract_name, truncate_text
from gofa.retrieval.english import extract_content_stems, verbalize_edge
from gofa.retrieval.evidence import MAX_EVIDENCE_LINES
from gofa.retrieval.names import has_description
from gofa.retrieval.schema import MAX_VOCABULARY

Edge = tuple[int, int, str]
_MAX_SUBJECTS = 2  # a question about more is about its whole subgraph
_TURN_CHARACTERS = 480
_NUM_RANKED_NODES = 3
NO_PATH = "No path was found."


def build_neighborhood_evidence(
    graph: Graph, texts: Sequence[str], edges: Sequence[Edge], subjects: Sequence[int], *, is_completed: bool = False
) -> list[str]:
    """Return the texts of `subjects`, then their edges and neighbors' texts by descending word overlap.

    With `is_completed` the subjects' texts are omitted, because the decoder reads them as the start of its answer.
    """
    is_whole_subgraph = len(subjects) > _MAX_SUBJECTS
    subject_texts = {node: truncate_text(texts[node]) for node in subjects}
    words = set() if is_whole_subgraph else extract_content_stems(" ".join(subject_texts.values()))
    subject_lines = (
        []
        if is_completed
        else [text for text in subject_texts.values() if not is_whole_subgraph or has_description(text)]
    )
    incident_edges = [edge for edge in edges if edge[0] in subject_texts or edge[1] in subject_texts]
    neighbor_texts = {
        node: truncate_text(texts[node]) for edge in incident_edges for node in edge[:2] if node not in subject_texts
    }
    overlaps = {node: len(words & extract_content_stems(text)) for node, text in neighbor_texts.items()}
    incident_edges.sort(key=lambda edge: -max(overlaps.get(edge[0], 0), overlaps.get(edge[1], 0)))
    names, lines = _get_relation_names(graph), []
    for source, target, text in incident_edges:
        if text in names:
            lines.append(verbalize_edge(extract_name(texts[source]), names[text], extract_name(texts[target])))
        neighbor_text = neighbor_texts.get(source) or neighbor_texts.get(target)
        if neighbor_text and (not names or has_description(neighbor_text)):
            lines.append(neighbor_text)
    return list(
        dict.fromkeys(filter(None, [*lines, *subject_lines] if is_whole_subgraph else [*subject_lines, *lines]))
    )[:MAX_EVIDENCE_LINES]


def _get_relation_names(graph: Graph) -> dict[str, str]:
    """Map edge text to relation name. Empty unless the graph is directed and has several relations."""
    if not graph.directed or not 1 < graph.num_relations <= MAX_VOCABULARY:
        return {}
    return {relation.text: relation.name for relation in graph.relations}


def format_paths(tags: Sequence[str], paths: Iterable[Sequence[int]]) -> list[str]:
    return [" -> ".join(tags[node] for node in path) for path in paths] or [NO_PATH]


def format_node_texts(tags: Sequence[str], texts: Sequence[str], nodes: Iterable[int], length: int) -> list[str]:
    """Return the ID sentence and the first `length` characters of each of `nodes`."""
    return [NODE_PREFIX.format(tags[node]) + truncate_text(texts[node], length) for node in nodes]


def rank_by_word_overlap(quotation: str, texts: Sequence[str], nodes: Iterable[int]) -> list[int]:
    """Return the top `nodes` by overlap of their leading words with `quotation`; word order breaks ties."""
    words = quotation.split()

    def compute_overlap(node: int) -> tuple[int, int]:
        leading_words = texts[node].split(None, len(words))[: len(words)]
        return len({*words} & {*leading_words}), sum(map(operator.eq, words, leading_words))

    return sorted(nodes, key=compute_overlap, reverse=True)[:_NUM_RANKED_NODES]


def format_recent_turns(messages: Sequence[str]) -> list[str]:
    """Format `messages`, which end with an assistant turn, latest first: truncation drops the last lines."""
    speakers = ["The assistant", *["Before that, the user", "Before that, the assistant"] * MAX_EVIDENCE_LINES][
        :MAX_EVIDENCE_LINES
    ]
    return [
        f"{speaker} said: {truncate_text(text, _TURN_CHARACTERS)}"
        for speaker, text in zip(speakers, messages[::-1], strict=False)
    ]
