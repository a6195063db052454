"""Distance and common-neighbor counts without evidence, so that the graph layers must compute the number.

Answers end after the number, since node IDs cannot be decoded from memory. The number is sampled uniformly from the
values in the subgraph, since most random pairs have 0 or 1 common neighbors. With `brief`, the answer is the number
alone and the decoder does not read the question, which cuts its tokens to a third.
"""

from collections.abc import Callable, Mapping
from itertools import combinations

from gofa.data import formats
from gofa.data.structure import compute_distances
from gofa.tasks.declaration import TaskPhase, task
from gofa.tasks.draft import Draft

_NUM_ANSWER_WORDS = 6


@task(phase=TaskPhase.READS, alone=True, self_supervised=True)
def ask_distance(draft: Draft, count: int, *, brief: bool = False) -> None:
    node = _select_start_node(draft)
    hops = compute_distances(draft.neighbours, [node])
    _ask_number(draft, formats.PATH_QUESTION, node, hops, None if brief else _format_distance)


@task(phase=TaskPhase.READS, alone=True, self_supervised=True)
def ask_neighbor_count(draft: Draft, count: int, *, brief: bool = False) -> None:
    _add_random_links(draft)
    node = _select_start_node(draft)
    counts = [len(draft.neighbours[node] & neighbors) for neighbors in draft.neighbours]
    _ask_number(
        draft, formats.NEIGHBOURS_QUESTION, node, dict(enumerate(counts)), None if brief else _format_neighbor_count
    )


def _format_distance(number: int) -> str:
    return formats.PATH_ANSWER.format(number, "")


def _format_neighbor_count(number: int) -> str:
    return formats.NEIGHBOURS_ANSWER.format(number, "") if number else formats.NO_NEIGHBOURS_ANSWER


def _select_start_node(draft: Draft) -> int:
    return (draft.roots or draft.shuffled(range(len(draft.nodes))))[0]


def _add_random_links(draft: Draft) -> None:
    """Densify half of the subgraphs: real graphs are so sparse that counts above 2 are rare."""
    if not draft.edges or draft.rng.random() < 0.5:
        return
    linked = {frozenset(edge[:2]) for edge in draft.edges}
    unlinked = [pair for pair in combinations(range(len(draft.nodes)), 2) if frozenset(pair) not in linked]
    for node, other in draft.shuffled(unlinked)[: draft.rng.integers(2 * len(draft.nodes))]:
        draft.add_link(node, other, draft.edges[0][2])


def _ask_number(
    draft: Draft, question: str, node: int, numbers: Mapping[int, int], format_answer: Callable[[int], str] | None
) -> None:
    others = draft.shuffled(other for other in numbers if other != node)
    if partners := {numbers[other]: other for other in others}:
        number = draft.shuffled(partners)[0]
        pair, answer = (node, partners[number]), " ".join((format_answer or str)(number).split()[:_NUM_ANSWER_WORDS])
        draft.ask(
            question.format(*(draft.tags[endpoint] for endpoint in pair)), answer, pair, label=answer, keep_end=False
        )
        draft.update_target(hides_prompt=format_answer is None)
