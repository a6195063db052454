import re

import pytest

from gofa.data.plain_text import read_plain_text
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import draw_samples

TEXT = " ".join(f"w{number}." for number in range(40))


def iter_spans(task, text=TEXT):
    nodes = [{"id": "a", "text": text, "split": "train"}, {"id": "b", "text": "held out", "split": "val"}]
    graph = Graph.from_records(nodes, [{"source": "a", "target": "b"}])
    for sample in draw_samples(Mixture([Source(graph, task, max_words=8)]), 100):
        (span,), (target,) = sample.nodes, sample.targets
        assert (sample.edges, target.node, target.task) == ([], 0, task) and span in text and len(span.split()) <= 8
        yield span, target


def test_span_tasks_return_span_or_continuation():
    assert all((target.prompt, target.answer) == ("", span) for span, target in iter_spans("autoencoding"))
    assert len({span for span, _ in iter_spans("autoencoding")}) > 60
    for span, target in iter_spans("continuation"):
        assert not target.prompt and f"{span} {target.answer}" in TEXT and 1 <= len(target.answer.split()) <= 8


def test_continuation_without_spaces_gives_short_spans():
    text = "".join(map(chr, range(0x4E00, 0x5000)))
    assert all(len(span) <= 160 and span + target.answer in text for span, target in iter_spans("continuation", text))


def test_instruction_answer_comes_from_span():
    kinds = set()
    for span, target in iter_spans("instruction"):
        pattern = r'Repeat the text\.|Give the (first|last)? ?(\d)? ?words? (?:of|after "(.*)" in) the text\.'
        end, size, phrase = re.fullmatch(pattern, target.prompt).groups()
        words, size = span.split(phrase)[1].split() if phrase else span.split(), int(size or 1)
        assert target.answer.split() == (words[-size:] if end == "last" else words[:size] if end or phrase else words)
        kinds.add(end or bool(phrase))
    assert len(kinds) == 4


@pytest.mark.parametrize("content", ["\n\na b\nc d\n\n", "\ufeffa\r\nb\r\n \r\n\r\nc d"])
def test_read_plain_text_splits_by_line_or_paragraph(tmp_path, content):
    (tmp_path / "t.txt").write_text(content)
    graph = read_plain_text(tmp_path / "t.txt")
    assert graph.node_texts(range(graph.num_nodes)) == ["a b", "c d"]


def test_plain_text_duplicates_share_one_split(tmp_path):
    (tmp_path / "t.txt").write_text("\n".join(f"text{number % 60}" for number in range(180)))
    mixture = Mixture([Source(str(tmp_path / "t.txt"), "autoencoding")])
    held_out = {sample.nodes[0] for sample in mixture.draw_held_out_samples("val", None)["autoencoding"]}
    assert held_out and not held_out & {sample.nodes[0] for sample in draw_samples(mixture, 200)}
    (tmp_path / "t.txt").write_text(" \n")
    with pytest.raises(GofaError, match="holds no text"):
        Mixture([Source(str(tmp_path / "t.txt"), "autoencoding")])
