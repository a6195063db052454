import json
import shlex

import pytest
import yaml
from huggingface_hub import try_to_load_from_cache

from gofa import Gofa, GofaConfig, Graph
from gofa.checkpoints import hub
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.files import get_mini_model_path
from gofa.retrieval.retriever import Retriever
from tests.manual import ROOT, find_code_blocks


def read_examples():
    """The arguments of each command in the README's first block, and the output that it shows."""
    block = find_code_blocks((ROOT / "README.md").read_text())[0][1]
    lines = (example.splitlines() for example in block.split("$ gofa ")[1:])
    return [(shlex.split(command), output) for command, *output in lines]


def read_recipe(name):
    return yaml.safe_load((ROOT / f"configs/{name}.yaml").read_text())


def test_shipped_model_and_graphs_by_name_are_loaded():
    stored = hub.fetch_checkpoint("gofa-mini", None, None, None)
    assert (stored.stage, stored.config.backbone) == ("finetune", read_recipe("pretrain/mini")["model"]["backbone"])
    assert stored.retriever.fingerprint == Retriever.shipped().fingerprint
    assert stored.choice_scorer.general == ChoiceScorer(stored.choice_scorer.encoder).general
    assert sum(path.stat().st_size for path in get_mini_model_path().rglob("*")) <= 25e6
    papers, films = Graph.load("gofa-mini"), Graph.load("gofa-films")
    assert (papers.num_nodes, papers.num_edges, films.num_edges, films.num_relations) == (15, 16, 26, 7)


def test_shipped_record_matches_recipes_and_excludes_evaluation_graphs():
    record = hub.fetch_checkpoint("gofa-mini", None, None, None).record
    for entry, name in zip(record, ["pretrain/mini", "finetune/mini", "finetune/mini_lists"], strict=True):
        sources = read_recipe(name)["data"]
        expected = [({source["task"]} if isinstance(source["task"], str) else {*source["task"]}) for source in sources]
        assert [{*source["task"]} for source in entry["sources"]] == expected
        assert [source["weight"] for source in entry["sources"]] == [source["weight"] for source in sources]
        assert {task for source in entry["sources"] if source.get("evidence") for task in source["task"]} <= {
            "class_name"
        }
        assert {source["graph"] for source in sources}.isdisjoint(
            source["graph"] for source in read_recipe("eval/mini")["data"]
        )


def test_readme_commands_on_tiny_model_match_library(gofa_command, tmp_path, monkeypatch):
    Gofa.create(GofaConfig("random:tiny")).save_pretrained(tmp_path)
    monkeypatch.setattr(hub, "get_mini_model_path", lambda: tmp_path)
    model, replies = Gofa.from_pretrained(tmp_path), []
    for arguments, _ in read_examples():
        _, _, graph, question, *options = arguments
        expected = model.ask(graph, question, about=options[1:] if "--about" in options else None, max_new_tokens=8)
        replies.append(json.loads(gofa_command(*arguments, "--max-new-tokens", 8, "--json")))
        assert (replies[-1]["answer"], replies[-1]["nodes"]) == (expected, expected.nodes)
    assert "Paper Moons is directed by Kofi Adjei." in " ".join(replies[0]["evidence"])


@pytest.mark.slow
def test_readme_commands_on_shipped_model_print_documented_output(gofa_command):
    config = hub.fetch_checkpoint("gofa-mini", None, None, None).config
    if not all(
        try_to_load_from_cache(name, "model.safetensors") for name in (config.backbone, config.sentence_encoder)
    ):
        pytest.skip("the backbone or the sentence encoder of gofa-mini has not been downloaded")
    for arguments, output in read_examples():
        reply = json.loads(gofa_command(*arguments, "--json"))
        assert output[-1] == reply["answer"]
        assert {*output[:-1]} <= {f"Ids: {', '.join(reply['ids'])}", *(f"Evidence: {e}" for e in reply["evidence"])}
