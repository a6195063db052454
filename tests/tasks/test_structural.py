"""The structural tasks, checked against NetworkX."""

import networkx as nx
import pytest

from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.source import Source
from gofa.evaluation.parsing import parse_stated_number
from gofa.model.batching.tokenized import MEMORY, QUESTION_MARKER
from gofa.tasks.mixture import Mixture
from tests.tiny import build_tiny_model


@pytest.mark.parametrize(
    ("numeric_task", "task", "measure"),
    [
        ("distance", "shortest_path", nx.shortest_path_length),
        ("neighbour_count", "common_neighbours", lambda *pair: len(nx.common_neighbors(*pair))),
    ],
)
def test_numeric_answer_matches_networkx(numeric_task, task, measure):
    mixture = Mixture([Source("generated:citations", numeric_task)])
    numbers = set()
    for sample in map(mixture.get_sample, range(60)):
        (target,) = sample.targets
        graph = nx.Graph(edge[:2] for edge in sample.edges if edge[2] not in (TO_PROMPT, FROM_PROMPT))
        numbers.add(number := parse_stated_number(target.answer, task))
        assert number == measure(graph, *sample.get_subjects(target))
    assert numbers >= {1, 2, 3}


@pytest.mark.parametrize(
    ("numeric_task", "task"), [("distance", "shortest_path"), ("neighbour_count", "common_neighbours")]
)
def test_brief_option_keeps_graph_and_hides_prompt(numeric_task, task):
    model = build_tiny_model(mark_subjects=True)
    whole, brief = (Mixture([Source("generated:citations", numeric_task, options={"brief": b})]) for b in (False, True))
    for index in range(20):
        long, short = whole.get_sample(index), brief.get_sample(index)
        assert int(short.targets[0].answer) == parse_stated_number(long.targets[0].answer, task)
        long, short = model.tokenize(long), model.tokenize(short)
        assert (short.nodes, short.edge_texts, short.marks) == (long.nodes, long.edge_texts, long.marks)
        assert short.targets[0].context == (*(MEMORY,) * 3, QUESTION_MARKER)
