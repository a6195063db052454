"""The final text of a generated answer: a node's name, the text itself, or quotations where the text is unsupported."""

from dataclasses import dataclass

from gofa.data.graph_sample import GraphQuestion
from gofa.embeddings.encoders import SentenceEncoder
from gofa.inference.grounding import AnswerChecker
from gofa.inference.quotations import Quotations, quote_graph
from gofa.inference.sentences import find_sentence_ends
from gofa.retrieval.names import compute_name_keys, normalize_name
from gofa.retrieval.result import Candidate, Status

_NO_SOURCE_HINT = "the graph has no text that supports an answer. Name a node, or use words from the nodes' texts"


@dataclass(frozen=True)
class OpenAnswer:
    """`candidate` is set if `text` is a node's name or a refusal, and `quotations` if it ends with those."""

    text: str
    candidate: Candidate | None = None
    quotations: Quotations | None = None


def finalize_open_answer(
    text: str, question: GraphQuestion, evidence: tuple[str, ...], encoder: SentenceEncoder
) -> OpenAnswer:
    """`text` is the decoder's, with the user's ids in place of tags."""
    checker = AnswerChecker(question, evidence)
    prefix, is_supported = checker.find_supported_prefix(text)
    is_one_phrase = not (checker.expects_prose or find_sentence_ends(text))
    if is_one_phrase and (candidate := find_named_node(text, question)):
        is_echo = not prefix and {*question.graph.node_ids(checker.scope.subjects)} & {*candidate.ids}
        if not is_echo:
            return OpenAnswer(candidate.text, candidate)
    if is_supported:
        return OpenAnswer(prefix)
    if quotations := quote_graph(question, checker.scope, evidence, encoder):
        return OpenAnswer("\n".join(filter(None, (prefix, quotations.text))), quotations=quotations)
    if prefix:
        return OpenAnswer(prefix)
    refusal = Candidate.from_refusal(Status.UNSUPPORTED, _NO_SOURCE_HINT)
    return OpenAnswer(refusal.text, refusal)


def find_named_node(text: str, question: GraphQuestion) -> Candidate | None:
    """Return the one sampled node whose name or id is `text`, in any spelling. A number never counts as an id."""
    graph, key, nodes = question.graph, normalize_name(text), question.sampled_nodes
    matches = [
        node
        for node, node_id, node_text in zip(nodes, graph.node_ids(nodes), graph.node_texts(nodes), strict=True)
        if key in compute_name_keys("" if key.isdigit() else node_id, node_text)
    ]
    return Candidate.from_nodes(graph, matches, 1.0) if len(matches) == 1 else None
