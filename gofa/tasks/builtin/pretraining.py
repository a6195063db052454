"""The self-supervised tasks. Each adds up to `count` questions to a draft."""

from collections.abc import Iterator
from itertools import combinations, islice
from zlib import crc32

from gofa.data import formats
from gofa.data.evidence import format_node_texts, format_paths, format_recent_turns, rank_by_word_overlap
from gofa.data.structure import iter_shortest_paths
from gofa.tasks.declaration import TaskPhase, task
from gofa.tasks.draft import Draft
from gofa.tasks.roots import ChatRoots, EdgeRoots

_CHARACTERS_PER_WORD = 10  # bounds a quotation from a text without spaces
_DEFAULT_MAX_LISTED_NODES = 14
_MAX_NODES_FOR_ALL_PAIRS = 12
_MAX_PAIR_DRAWS = 200
_NUM_SCORED_WORDS = 16  # a node's memory cannot hold all of a long text
_CONTENT_EVIDENCE_LENGTH, _ID_EVIDENCE_LENGTH = 320, 100  # characters


@task(phase=TaskPhase.HIDES_TEXT, self_supervised=True, reads=("evidence",))
def ask_completion(draft: Draft, count: int, *, max_kept_words: int = 64, cuts_per_node: int = 4) -> None:
    """Hide all but the first words of a node's text, and ask for the rest."""
    for node in islice((node for node in _shuffle_root_first(draft) if draft.texts[node].strip()), count):
        words = draft.texts[node].split(" ")
        if cuts_per_node:
            # Few cut points per node, so that truncated texts repeat and hit the text-state cache.
            random_value = crc32(f"{int(draft.rng.random() * cuts_per_node)}/{draft.ids[node]}".encode())
        else:
            random_value = int(draft.rng.integers(1 << 32))
        prefix_length = random_value % (min(max_kept_words, len(words) // 2) + 1)
        if not any(word.strip() for word in words[prefix_length:]):
            prefix_length = 0
        draft.texts[node] = " ".join(words[:prefix_length])
        draft.ask_at_node(node, "", " ".join(words[prefix_length:]))
        if draft.source.evidence:
            draft.show_surroundings([node])


@task(EdgeRoots, phase=TaskPhase.HIDES_LINKS, self_supervised=True)
def ask_edge_text(draft: Draft, count: int) -> None:
    """Remove every edge between two nodes, and ask for the text of one of them."""
    if draft.roots:
        relation = draft.graph.get_relation(draft.root.truth)
        source, target = draft.roots
        if relation.inverse_text is not None and draft.rng.random() < 0.5:
            _ask_for_edge(draft, target, source, relation.inverse_text)
        else:
            _ask_for_edge(draft, source, target, relation.text)
        # Around a held-out link, the other edges are ones that were trained on.
        count = 0 if draft.split in ("val", "test") else count - 1
    for _ in range(count):
        if edges := [edge for edge in draft.edges if edge[0] != edge[1] and edge[2].strip()]:
            _ask_for_edge(draft, *edges[int(draft.rng.random() * len(edges))])


def _ask_for_edge(draft: Draft, source: int, target: int, text: str) -> None:
    if text.strip():
        draft.remove_links(source, target)
        draft.ask(
            formats.LINK_QUESTION.format(draft.tags[source], draft.tags[target]), text, (source, target), keep_end=False
        )


@task(phase=TaskPhase.READS, self_supervised=True, reads=("evidence",))
def ask_shortest_paths(draft: Draft, count: int, *, max_listed_nodes: int = _DEFAULT_MAX_LISTED_NODES) -> None:
    """A pair whose paths would list more than `max_listed_nodes` is not asked, since its answer would be cut."""
    tags, limit = draft.tags, max_listed_nodes
    for source, target in _iter_pairs(draft):
        paths = list(islice(iter_shortest_paths(draft.neighbours, source, target), limit))
        if sum(map(len, paths)) > limit:
            continue
        answer = formats.NO_PATH_ANSWER.format(tags[source], tags[target])
        if paths:
            paths.sort(key=lambda path: [draft.numbers[node] for node in path])
            paths_text = "; ".join(" -> ".join([tags[node] for node in path]) for path in paths)
            answer = formats.PATH_ANSWER.format(len(paths[0]) - 1, paths_text)
        draft.ask(formats.PATH_QUESTION.format(tags[source], tags[target]), answer, (source, target), keep_end=False)
        if draft.source.evidence:
            draft.update_target(evidence=tuple(format_paths(tags, paths)))
        if not (count := count - 1):
            return


@task(phase=TaskPhase.READS, self_supervised=True, reads=("evidence",))
def ask_common_neighbors(draft: Draft, count: int, *, max_listed_nodes: int = _DEFAULT_MAX_LISTED_NODES) -> None:
    tags = draft.tags
    for node, other in _iter_pairs(draft):
        shared = sorted(draft.neighbours[node] & draft.neighbours[other], key=draft.numbers.__getitem__)
        if len(shared) > max_listed_nodes:
            continue
        answer = formats.NO_NEIGHBOURS_ANSWER
        if shared:
            answer = formats.NEIGHBOURS_ANSWER.format(len(shared), "; ".join([tags[neighbor] for neighbor in shared]))
        draft.ask(formats.NEIGHBOURS_QUESTION.format(tags[node], tags[other]), answer, (node, other), keep_end=False)
        if draft.source.evidence:
            draft.update_target(evidence=tuple(format_paths(tags, [(node, neighbor, other) for neighbor in shared])))
        if not (count := count - 1):
            return


@task(phase=TaskPhase.READS, self_supervised=True, reads=("evidence",))
def ask_node_content(draft: Draft, count: int) -> None:
    for node, group in islice(_iter_groups(draft), count):
        prefix = " ".join(draft.texts[node].split(None, _NUM_SCORED_WORDS)[:_NUM_SCORED_WORDS])
        lines = (
            format_node_texts(draft.tags, draft.texts, [node], _CONTENT_EVIDENCE_LENGTH)
            if draft.source.evidence
            else ()
        )
        question = formats.CONTENT_QUESTION.format(draft.tags[node])
        draft.ask(question, draft.texts[node], group, label=prefix, evidence=lines)


@task(phase=TaskPhase.READS, self_supervised=True, reads=("evidence",))
def ask_node_id(draft: Draft, count: int, *, max_quoted_words: int = 64) -> None:
    """Quote the start of a node's text, which survives truncation, and ask for the node's ID."""
    for node, group in _iter_groups(draft):
        prefix = draft.texts[node][: max_quoted_words * _CHARACTERS_PER_WORD]
        quotation = " ".join(prefix.split(" ")[:max_quoted_words])
        if any(other != node and quotation in draft.texts[other] for other in group):
            continue
        draft.ask(
            formats.ID_QUESTION.format(quotation), draft.tags[node], group, label=draft.tags[node], keep_end=False
        )
        if draft.source.evidence:
            ranked_nodes = rank_by_word_overlap(quotation, draft.texts, group)
            draft.update_target(
                evidence=tuple(format_node_texts(draft.tags, draft.texts, ranked_nodes, _ID_EVIDENCE_LENGTH))
            )
        if not (count := count - 1):
            return


@task(ChatRoots, alone=True)
def ask_chat_reply(draft: Draft, count: int, *, max_question_characters: int = 6000) -> None:
    question, reply = draft.root.truth
    if question.strip() and reply.strip() and len(question) <= max_question_characters:
        evidence = format_recent_turns(draft.texts) if draft.source.retriever else ()
        draft.ask(question, reply, range(len(draft.nodes)), evidence=evidence)


def _shuffle_root_first(draft: Draft) -> list[int]:
    nodes = draft.shuffled(draft.eligible)
    if len(draft.roots) == 1:
        nodes.remove(draft.roots[0])
        nodes.insert(0, draft.roots[0])
    return nodes


def _iter_pairs(draft: Draft) -> Iterator[tuple[int, int]]:
    """Yield distinct pairs in random order: the root with every other node, or any two nodes without one root."""
    nodes = draft.eligible
    if len(draft.roots) == 1:
        (root,) = draft.roots
        # A pair is held out if its root is, so the partner of a held-out root can be any node.
        partners = nodes if draft.split == "train" else range(len(draft.nodes))
        yield from ((root, other) for other in draft.shuffled(partners) if other != root)
    elif len(nodes) <= _MAX_NODES_FOR_ALL_PAIRS:
        yield from draft.shuffled(combinations(draft.shuffled(nodes), 2))
    else:
        seen = set()
        for _ in range(_MAX_PAIR_DRAWS):
            node, other = (nodes[int(random_value * len(nodes))] for random_value in draft.rng.random(2).tolist())
            if node != other and (node, other) not in seen:
                seen |= {(node, other), (other, node)}
                yield node, other


def _iter_groups(draft: Draft) -> Iterator[tuple[int, list[int]]]:
    """Yield a node to ask about and a group of 2 or more that contains it.

    In training the root is not preferred, because its degree would reveal it.
    """
    num_nodes = len(draft.nodes)
    candidates = draft.roots if draft.split in ("val", "test") and draft.roots else draft.shuffled(draft.eligible)
    for node in candidates if num_nodes > 1 else []:
        if draft.texts[node].strip():
            others = draft.shuffled(other for other in range(num_nodes) if other != node)
            yield node, sorted([node, *others[: draft.rng.integers(1, num_nodes)]])
