"""An instruction-tuning task for open questions about a node's neighbors, answered only with what their texts say."""

import re

from gofa.data.evidence import build_neighborhood_evidence
from gofa.synthetic.grammar import draw_item
from gofa.synthetic.path_questions import add_typing_noise
from gofa.tasks.declaration import task
from gofa.tasks.draft import Draft

_QUESTIONS = (
    *("summarise the {0}s that cite this one", "summarize the {0}s related to this {0}", "summarise its neighbours"),
    *("what are the neighbouring {0}s about", "which topics do the {0}s linked to this one cover"),
    *("give an overview of the {0}s around this {0}", "describe the {0}s that are connected to it"),
)
_MAX_QUOTED_NEIGHBORS, _MAX_QUOTED_WORDS = 3, 10


@task(alone=True, self_supervised=True)
def ask_neighbor_summary(draft: Draft, count: int, *, noun: str = "text") -> None:
    """Ask what the root's neighbors are about. The answer quotes the first words of each, in the evidence's order."""
    lines = build_neighborhood_evidence(draft.graph, draft.texts, draft.edges, draft.roots, is_completed=True)
    if len(draft.roots) == 1 and lines:
        sentences = (re.split(r"[.;?!]\s", line, maxsplit=1)[0] for line in lines[:_MAX_QUOTED_NEIGHBORS])
        quotations = (" ".join(sentence.split()[:_MAX_QUOTED_WORDS]).rstrip(".,") for sentence in sentences)
        question = add_typing_noise(draw_item(_QUESTIONS, draft.rng).format(noun), draft.rng)
        draft.ask(question, "; ".join(quotations) + ".", draft.roots)
        draft.show_surroundings(draft.roots)
