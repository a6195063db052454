import json
import re
from pathlib import Path

import numpy as np
import pytest

from gofa import Gofa, GofaConfig, Graph
from gofa.errors import GofaError
from gofa.evaluation.baselines import choice_baselines
from gofa.evaluation.comparison import compare_systems, compare_with_best, compute_paired_difference
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.evaluation.table import format_report
from gofa.model.base import AnswerLoss

LABELS = ("astronomy", "cooking", "football")
SPLITS = ("train", "train", "train", "val", "test")
NODE_BASELINES = ["majority", "tfidf", "tfidf-svm", "propagation", "tfidf-propagation", "vectors", "vectors-zero-shot"]


@pytest.fixture(scope="module")
def model():
    return Gofa.create(GofaConfig(backbone="random:tiny", max_length=16), dtype="float32", device="cpu")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_club_graph(texts_tell, links_tell, count=240):
    """Half the nodes are about astronomy. Texts name the label, or links stay within it, or both or neither."""
    rng = np.random.default_rng(0)
    labels = np.array([0, 0, 1, 2])[np.arange(count) % 4]
    nodes = [
        {"id": n, "text": LABELS[label] if texts_tell else "note", "label": LABELS[label], "split": SPLITS[n % 5]}
        for n, label in enumerate(labels)
    ]
    others = [rng.choice(np.flatnonzero((labels == label) | (not links_tell)), 3) for label in labels]
    return Graph.from_records(nodes, [{"source": n, "target": int(m)} for n, three in enumerate(others) for m in three])


def evaluate_graph(model, graph, task=None, baselines=None, **settings):
    report = evaluate(model, EvalRecipe([EvalSource(graph, task, hops=1, **settings)], baselines=baselines))
    return {result["system"]: result for result in report["results"]}, report


def test_cheap_baselines_use_only_their_inputs(model):
    by_text, by_links = (
        evaluate_graph(model, build_club_graph(*tells), baselines=NODE_BASELINES)[0]
        for tells in ((True, False), (False, True))
    )
    assert [by_links[name]["accuracy"] for name in NODE_BASELINES[:6]] == [0.5, 0.5, 0.5, 1, 1, 0.5]
    text_baselines = ("tfidf", "tfidf-svm", "tfidf-propagation", "vectors", "vectors-zero-shot")
    assert [by_text[name]["accuracy"] for name in ("majority", *text_baselines)] == [0.5, 1, 1, 1, 1, 1]
    assert by_text["propagation"]["accuracy"] < 0.6
    assert by_text["gofa"]["accuracy"] == by_links["gofa"]["accuracy"] == 1


@pytest.mark.slow
def test_link_baselines_compare_by_auc_and_relation_baselines_use_edges(model):
    results, _ = evaluate_graph(model, build_club_graph(True, True), "link", ["common-neighbours", "text-similarity"])
    assert results["text-similarity"]["auc"] > 0.75 > results["common-neighbours"]["auc"] > 0.5
    versus = results["gofa"]["versus_best"]
    assert (versus["baseline"], versus["figure"]) == ("text-similarity", "auc")
    assert versus["difference"] == pytest.approx(results["gofa"]["auc"] - results["text-similarity"]["auc"])

    facts = [(n, 100 + n % 4, "born in") for n in range(100)] + [(n, 104 + n % 3, "works for") for n in range(60)]
    edges = [{"source": source, "target": target, "text": text} for source, target, text in facts]
    graph = Graph.from_records([{"id": n, "text": "thing"} for n in range(107)], edges, directed=True)
    results, _ = evaluate_graph(model, graph, "relation", ["majority", "propagation", "vectors"])
    assert [results[name]["accuracy"] for name in ("gofa", "propagation", "vectors")] == [1, 1, 1]
    assert results["majority"]["balanced_accuracy"] == 0.5


@pytest.mark.slow
def test_default_baselines_subsample_backbone_and_report_verdict(model):
    results, report = evaluate_graph(model, build_club_graph(False, True))
    assert [*results] == ["gofa", "gofa-zero-shot", "gofa-sn", *NODE_BASELINES, "llm", "llm-n"]
    assert 48 == results["gofa"]["samples"] == results["vectors"]["samples"] > results["llm"]["samples"]
    assert results["llm"]["samples"] > results["llm-n"]["samples"] >= 8
    assert results["gofa-zero-shot"]["accuracy"] <= 0.5 and results["gofa-sn"]["accuracy"] <= 0.5
    label_use = {name: result["known_labels"] for name, result in results.items() if "known_labels" in result}
    expected = dict.fromkeys(("gofa", "gofa-sn", "propagation", "tfidf-propagation"), "read")
    assert label_use == expected | dict.fromkeys(("majority", "tfidf", "tfidf-svm", "vectors"), "fitted")
    table = format_report(report)
    assert re.search(r" gofa +read +100\.0", table)
    assert "The model is not clearly ahead of or behind the best baseline, propagation: +0.0 points" in table
    assert "Zero-shot, the model is" in table and f"{results['llm']['samples']} samples" in table
    assert evaluate_graph(model, build_club_graph(False, True), baselines=["llm"], limit=40)[0]["llm"]["samples"] == 40


@pytest.mark.parametrize("split", ["test", "val"])
def test_regularization_is_selected_without_scored_labels(model, monkeypatch, split):
    """The first value of each grid underfits to the majority class, so only a working selection scores 100%."""
    for grid in ("_TFIDF_C", "_SVM_C", "_VECTOR_C"):
        monkeypatch.setattr(choice_baselines, grid, (1e-6, 10))
    count_correct, selection_sizes = choice_baselines._count_correct, set()

    def record_size(scores, answers):
        selection_sizes.add(len(answers))
        return count_correct(scores, answers)

    monkeypatch.setattr(choice_baselines, "_count_correct", record_size)
    names = ["tfidf", "tfidf-svm", "vectors"]
    results, _ = evaluate_graph(model, build_club_graph(True, False, count=242), baselines=names, split=split, limit=40)
    assert [results[name]["accuracy"] for name in names] == [1, 1, 1]
    assert selection_sizes == {48 if split == "test" else 146 // 4}  # all of val, or a quarter of train


def test_completion_is_compared_with_same_model_without_neighbors():
    def build_losses(nll):
        return [Prediction("completion", [], "", "", root=n, nll=nll + n % 3, num_tokens=1) for n in range(30)]

    predictions = {"gofa": build_losses(1.0), "llm-n": build_losses(1.5), "gofa-sn": build_losses(1.0)}
    versus = compare_systems(predictions, is_zero_shot=False)["gofa"]["versus_best"]
    assert (versus["baseline"], versus["verdict"]) == ("gofa-sn", "level")
    del predictions["gofa-sn"]
    sentence = compare_systems(predictions, is_zero_shot=False)["gofa"]["versus_best"]["sentence"]
    assert "ahead of its untuned backbone, llm-n" in sentence and "includes the effect of tuning" in sentence


def test_report_says_when_model_is_behind():
    plain = Gofa.create(GofaConfig(backbone="random:tiny", sentence_encoder=None), dtype="float32", device="cpu")
    _, report = evaluate_graph(plain, build_club_graph(True, False), baselines=["majority", "tfidf"])
    assert "The model is behind the best baseline, tfidf: -" in format_report(report)


def test_report_marks_lead_over_untrained_baselines(model):
    results, _ = evaluate_graph(model, build_club_graph(False, True), baselines=["vectors-zero-shot"], split="all")
    assert results["gofa"]["versus_best"]["sentence"].endswith(
        "No baseline that learns from training examples was run."
    )


def test_inapplicable_baseline_is_refused(model):
    for settings in ({"task": "link"}, {"split": "train"}, {"task": "completion"}):
        with pytest.raises(GofaError, match="the baseline tfidf does not apply here"):
            evaluate_graph(model, build_club_graph(True, True), baselines=["tfidf"], limit=4, **settings)


@pytest.mark.parametrize("ways", [3, 2])
def test_plain_backbone_choice_bias_is_removed(model, monkeypatch, ways):
    class Biased:
        """It knows the answer, but likes "cooking" more."""

        def score_choices(self, samples):
            return [
                [
                    [
                        AnswerLoss(np.array([9.0 - 5 * ("cook" in c) - (c[:4] in target.context)]), False)
                        for c in target.choices
                    ]
                    for target in sample.targets
                ]
                for sample in samples
            ]

        token_losses = generate = None

    monkeypatch.setattr(Gofa, "get_plain_backbone", lambda self: Biased())
    monkeypatch.setattr(model.config, "max_length", 128)
    results, report = evaluate_graph(model, build_club_graph(True, False), baselines=["llm"], ways=ways)
    rows = map(json.loads, Path(report["folder"], "predictions.jsonl").read_text().splitlines())
    assert results["llm"]["accuracy"] == 1 and all(row["correct"] for row in rows if row["system"] == "llm")


def build_predictions(is_correct):
    return {index: Prediction("node", [], "", "", correct=bool(value)) for index, value in enumerate(is_correct)}


def test_paired_interval_has_95_percent_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        outcomes = rng.choice(4, 80, p=[0.6, 0.15, 0.05, 0.2])
        comparison = compute_paired_difference(build_predictions(outcomes < 2), build_predictions(outcomes % 2 == 0))
        covered.append(comparison["low"] <= 0.1 <= comparison["high"])
    assert 0.93 <= np.mean(covered) <= 0.98
    assert compute_paired_difference(build_predictions([1, 1]), build_predictions([0, 0]))["verdict"] == "level"


def test_compare_with_best_ignores_baseline_with_few_samples():
    model_predictions, full = build_predictions([0, 1] * 50), build_predictions([0, 1, 1, 1] * 25)
    assert compare_with_best(model_predictions, {"full": full, "few": build_predictions([1] * 4)})["baseline"] == "full"
    comparison = compare_with_best(model_predictions, {"full": full, "few": build_predictions([1] * 40)})
    assert (comparison["baseline"], comparison["difference"], comparison["verdict"]) == ("few", -0.5, "behind")
