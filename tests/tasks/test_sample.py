import json

import pytest

from gofa.data.graph_sample import remove_neighbors
from gofa.data.sample import Sample, Target
from gofa.data.sample_files import read_samples
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.tasks.mixture import Mixture
from tests.tasks.helpers import PACKED, get_graph_edges

VALID_SAMPLE = {
    "nodes": ["a", "b"],
    "edges": [[0, 1, "e"]],
    "targets": [{"node": 1, "prompt": "", "answer": "c"}],
    "other": 1,
}


def test_read_samples_with_bom_and_crlf_parses_all(tmp_path):
    (tmp_path / "s").write_text(f"\ufeff{json.dumps(VALID_SAMPLE)}\r\n\r\n{json.dumps(VALID_SAMPLE)}")
    assert read_samples(tmp_path / "s") == [Sample(["a", "b"], [(0, 1, "e")], [Target(1, "", "c")])] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [[0, -1, "e"]]}, "edge's target"),
        ({"edges": [[0, 1]]}, "each edge"),
        ({"nodes": ["a", None]}, "needs a string"),
        ({"nodes": ["a", "\ud800"]}, "surrogates"),
        ({"targets": []}, "at least one target"),
        ({"targets": [{"node": True, "prompt": "", "answer": ""}]}, "target's node"),
        ({"targets": [{"node": 0, "question": "q", "answer": ""}]}, "prompt"),
    ],
)
def test_read_samples_with_invalid_line_names_it(tmp_path, change, message):
    (tmp_path / "s").write_text(f"{json.dumps(VALID_SAMPLE)}\n{json.dumps(VALID_SAMPLE | change)}\n")
    with pytest.raises(GofaError, match=f"line 2: .*{message}"):
        read_samples(tmp_path / "s")


def test_remove_neighbors_keeps_only_subjects():
    sample = Mixture([Source("generated:citations", PACKED)]).get_sample(0)
    alone = remove_neighbors(sample)
    assert not get_graph_edges(alone)
    for before, after in zip(sample.targets, alone.targets, strict=True):
        reached = {after.node, *(source for source, end, _ in alone.edges if end == after.node)}
        assert all(source in reached for source, end, _ in alone.edges if end in reached)
        assert {alone.nodes[n] for n in reached} == {
            sample.nodes[n] for n in (before.node, *sample.get_subjects(before))
        }
        assert (after.prompt, after.answer) == (before.prompt, before.answer)
