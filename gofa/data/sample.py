"""The model's input: a small graph of strings, and the targets to decode from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gofa.data.formats import TO_PROMPT

MAX_SAMPLE_NODES = 10_000


@dataclass(frozen=True)
class Target:
    """One answer to decode from the memory of `node`, the node of generation (NOG).

    An empty `prompt` makes the target a completion. `choices` are the candidate answers, formatted like `answer`.
    `context` replaces the graph for the plain backbone. `label` is the short form of `answer`, against which generated
    text is marked. `answers` lists every correct answer if there are several, or the true classes or number.
    `evidence` holds lines that the decoder reads beside the memory, most relevant first. With `reads_text`, a
    completion's decoder also reads the prefix that it continues. With `hides_prompt`, only the prompt node holds the
    question, and the decoder reads only that node's memory.
    """

    node: int
    prompt: str
    answer: str = ""
    task: str = ""
    choices: tuple[str, ...] = ()
    context: str = ""
    label: str = ""
    evidence: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    reads_text: bool = False
    hides_prompt: bool = False


@dataclass(frozen=True)
class Sample:
    """Node texts, directed `(source, target, text)` edges along which messages pass, and the targets.

    `node_ids` (the user's ids) and `tags` (`[NODEID.AB]`) cover the graph's nodes, which precede the prompt nodes.
    `name` is the id of the graph, conversation or question, if it has one. `num_skipped` counts the unusable roots
    drawn before this sample's. The texts of the nodes in `keep_end` are truncated on the left instead of the right.
    With `blocks_messages`, the graph layers receive no edges. With `blocks_copying`, copy attention receives none.
    """

    nodes: list[str]
    edges: list[tuple[int, int, str]]
    targets: Sequence[Target]
    num_skipped: int = 0
    node_ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    name: str = ""
    keep_end: tuple[int, ...] = ()
    blocks_messages: bool = False
    blocks_copying: bool = False

    def get_subjects(self, target: Target) -> list[int]:
        """Return the nodes that `target` asks about: those linked to its prompt node, or else the NOG itself."""
        linked_nodes = [source for source, end, text in self.edges if end == target.node and text == TO_PROMPT]
        return linked_nodes or [target.node]
