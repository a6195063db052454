"""Questions without node IDs, for models that read the question before the memory.

"Is [NODEID.AB] cited by [NODEID.Q]?" becomes "Is #1 cited by #2?", which is the same for every pair of nodes. So its
text state and its pass through the decoder are shared. The edges into the prompt node say which node has which role.
"""

import re
from dataclasses import dataclass, replace

from gofa.data import formats
from gofa.data.node_ids import TAG
from gofa.data.sample import Sample, Target
from gofa.model.batching.tokenized import NUM_SUBJECT_MARKS

MAX_LISTED_CHOICES = 100  # each choice attends to the list, so a longer one would take quadratic time
ORDINALS = ("first", "second", "third")
_SPELLINGS = re.compile(r"\[(NODEID\.|#)(?=[A-Z]+\])")


@dataclass(frozen=True)
class Roles:
    """`key` lists the IDs behind #1, #2 and so on. `edge_texts` maps their nodes to new prompt edge texts."""

    question: str
    key: str
    edge_texts: dict[int, str]


def remove_long_option_list(target: Target) -> str:
    """Return `target.prompt`, without its list of choices if there are more than MAX_LISTED_CHOICES."""
    if len(target.choices) <= MAX_LISTED_CHOICES:
        return target.prompt
    options = "; ".join(choice.removesuffix(".") for choice in target.choices)
    return target.prompt.removesuffix(formats.OPTIONS.format(options))


def assign_roles(sample: Sample, target: Target) -> Roles:
    """Replace the node IDs in `target.prompt` with roles, and remove a long option list."""
    question = remove_long_option_list(target)
    if not (tags := dict.fromkeys(TAG.findall(question))):
        return Roles(question, "", {})
    subjects = sample.get_subjects(target)
    nodes = {tag: node for node in subjects if (tag := split_id_sentence(sample.nodes[node])[0]) in tags}
    names = {tag: f"#{number}" for number, tag in enumerate((tag for tag in tags if tag in nodes), 1)}
    edge_texts = {nodes[tag]: _format_role_edge_text(number) for number, tag in enumerate(names)}
    return Roles(
        TAG.sub(lambda match: names.get(match[0], match[0]), question),
        " ".join(names),
        edge_texts if len(subjects) > 1 else {},
    )


def apply_roles(sample: Sample, roles: list[Roles]) -> Sample:
    """Return `sample` as the encoder reads it: each prompt node holds its question without IDs."""
    nodes = list(sample.nodes)
    edge_texts: dict[tuple[int, int, str], str] = {}
    for target, target_roles in zip(sample.targets, roles, strict=True):
        if sample.nodes[target.node] == target.prompt:
            nodes[target.node] = target_roles.question
            edge_texts |= {
                (node, target.node, formats.TO_PROMPT): text for node, text in target_roles.edge_texts.items()
            }
    edges = [(*edge[:2], edge_texts.get((*edge,), edge[2])) for edge in sample.edges] if edge_texts else sample.edges
    return replace(sample, nodes=nodes, edges=edges)


def select_marked_nodes(sample: Sample, target: Target, roles: Roles) -> list[int]:
    """Return the first two nodes that the question names, or else its subjects if there are exactly two."""
    subjects = sample.get_subjects(target)
    return [*roles.edge_texts][:NUM_SUBJECT_MARKS] or (subjects if len(subjects) == NUM_SUBJECT_MARKS else [])


def swap_id_spellings(text: str) -> str:
    """Swap `[NODEID.AB]` and `[#AB]`, which takes about half the tokens. The function is its own inverse."""
    return _SPELLINGS.sub(lambda match: "[NODEID." if match[1] == "#" else "[#", text)


def split_id_sentence(text: str) -> tuple[str, str]:
    """Return the tag in the ID sentence that starts a node's `text`, or "" if there is none, and the remaining text."""
    match = TAG.match(text, formats.NODE_PREFIX.index("{"))
    if match and text.startswith(prefix := formats.NODE_PREFIX.format(match[0])):
        return match[0], text[len(prefix) :]
    return "", text


def _format_role_edge_text(number: int) -> str:
    description = f"the {ORDINALS[number]} node" if number < len(ORDINALS) else f"node #{number + 1}"
    return f"This edge comes from {description} of the question."
