from gofa import Graph
from gofa.data.source import Source
from gofa.tasks.sampler import Sampler


def test_neighbor_summary_quotes_first_sentences_in_evidence_order():
    texts = ["Sorting networks in hardware.", "Bird song. It is loud.", "Optimal sorting networks. A survey."]
    nodes = [{"id": index, "text": text} for index, text in enumerate(texts)]
    graph = Graph.from_records(nodes, [{"source": 0, "target": 1}, {"source": 0, "target": 2}])
    (target,) = Sampler(Source(graph, "neighbour_summary", hops=1), "all", "0", False).get_sample(0).targets
    assert target.answer == "Optimal sorting networks; Bird song."
    assert target.evidence == (texts[0], texts[2], texts[1])
