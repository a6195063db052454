import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gofa.data.sample import Sample, Target
from gofa.evaluation import parsing
from gofa.evaluation.metrics import (
    Prediction,
    compute_auc,
    compute_class_metrics,
    compute_wilson_interval,
    summarize_predictions,
)
from gofa.evaluation.scorer import ScoringConfig, score_samples
from gofa.model.base import AnswerLoss


@given(st.integers(0, 50), st.integers(1, 50))
def test_wilson_interval_equals_scipy(successes, failures):
    expected = stats.binomtest(successes, successes + failures).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, successes + failures) == pytest.approx(tuple(expected), abs=1e-9)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_equals_mann_whitney_statistic(positives, negatives):
    expected = stats.mannwhitneyu(positives, negatives, method="asymptotic").statistic / len(positives) / len(negatives)
    is_positive = np.arange(len(positives + negatives)) < len(positives)
    assert compute_auc(is_positive, np.array(positives + negatives)) == pytest.approx(expected)


def test_class_metrics_count_none_as_miss():
    metrics = compute_class_metrics(["a", "a", "a", "b", "b"], ["a", "a", "c", "b", None])
    assert metrics == pytest.approx({"macro_f1": (4 / 5 + 2 / 3 + 0) / 3, "balanced_accuracy": (2 / 3 + 1 / 2) / 2})


@pytest.mark.parametrize(
    ("text", "choices", "keywords", "expected"),
    [
        ("The Neural  Networks!</s>", ["Theory.", "Neural Networks."], False, 1),
        ("Probably Theory", ["Theory.", "Neural Networks."], False, None),
        ("Not sure, but yes, no doubt", ["No.", "Yes."], True, 1),
        ("Nothing to note", ["No.", "Yes."], True, None),
        ("", ["A.", "B."], False, None),
        ("a", ["A.", "B."], False, 0),
        ("C++.", ["C.", "C++."], False, 1),
    ],
)
def test_match_choice_returns_index_or_none(text, choices, keywords, expected):
    assert parsing.match_choice(text, choices, keywords) == expected


@pytest.mark.parametrize(
    ("text", "task", "expected"),
    [
        ("The shortest path distance is 12. Shortest paths: 3 -> 4", "shortest_path", 12),
        ("The shortest path distance is inf. There is no path", "shortest_path", math.inf),
        ("The distance between [NODEID.A] and [NODEID.B] is **two**.", "shortest_path", 2),
        (" 3.", "shortest_path", 3),
        ("A paper from 1999.", "shortest_path", None),
        ("There are 2 common neighbors between two nodes, including", "common_neighbours", 2),
        ("There is no common neighbors between two nodes.", "common_neighbours", 0),
        ("", "common_neighbours", None),
    ],
)
def test_parse_stated_number_returns_number_or_none(text, task, expected):
    assert parsing.parse_stated_number(text, task) == expected


def build_scripted_decoder(texts=(), token_losses=(), choice_losses=()):
    def build_losses(rows):
        return [AnswerLoss(np.array(row, float), has_eos=True) for row in rows]

    return SimpleNamespace(
        generate=lambda samples, max_new_tokens: [list(texts)],
        token_losses=lambda samples: [build_losses(token_losses)],
        score_choices=lambda samples: [[build_losses(choice_losses)]],
    )


def compute_metrics(decoder, targets, **scoring):
    (predictions,) = score_samples(decoder, [Sample(["n"] * 5, [], targets)], ScoringConfig(**scoring))
    return summarize_predictions(predictions)


def test_perplexity_pools_tokens_without_eos():
    metrics = compute_metrics(
        build_scripted_decoder(token_losses=[[1, 2, 9], [6, 7]]), [Target(0, "", "x"), Target(1, "", "y")]
    )
    assert metrics == pytest.approx({"perplexity": math.exp(3), "loss": 5})


def test_rmse_is_finite_and_skips_unparsed_answers():
    answers = [f"The shortest path distance is {distance}." for distance in (2, "inf", "inf", 4)]
    decoder = build_scripted_decoder(["distance is 3, in 1999", "distance is inf", "distance is 2", ""], [[1, 1]] * 4)
    targets = [Target(0, "q", answer, "shortest_path") for answer in answers]
    metrics = compute_metrics(decoder, targets)
    assert (metrics["rmse"], metrics["unparsed"]) == (pytest.approx(math.sqrt((1 + 0 + 9) / 3)), 1)
    assert metrics["rmse_of_mean"] == pytest.approx(math.sqrt((4 + 1 + 1) / 3))  # of 2, 5 and 5
    assert compute_metrics(decoder, targets, paper_parsing=True)["rmse"] == pytest.approx(
        math.sqrt((999**2 + 25 + 9 + 16) / 4)
    )


def test_label_match_requires_whole_words():
    decoder, targets = build_scripted_decoder(["A woman."], [[1, 1]]), [Target(0, "Who?", "It is a man.", label="man")]
    assert compute_metrics(decoder, targets)["accuracy"] == 0
    assert compute_metrics(decoder, targets, paper_parsing=True)["accuracy"] == 1


@pytest.mark.parametrize(("scoring", "accuracy"), [("likelihood", 1), ("per-token", 0), ("generate", 0)])
def test_choice_scoring_modes_select_different_choices(scoring, accuracy):
    decoder = build_scripted_decoder(["It is short"], choice_losses=[[2, 2], [1, 1, 1, 1, 1]])
    metrics = compute_metrics(decoder, [Target(0, "q", "short.", "node", ("short.", "a long one."))], choices=scoring)
    assert metrics["accuracy"] == accuracy
    assert metrics.get("unparsed") == (1 if scoring == "generate" else None)


def test_summarize_predictions_hits_cover_questions_with_one_or_several_answers():
    marks = [(True, None), (True, None), (False, None), (False, 0.5)]
    metrics = summarize_predictions([Prediction("questions", [], "", "", correct=hit, f1=f1) for hit, f1 in marks])
    assert (metrics["hits_at_1"], metrics["f1"]) == (0.5, 2.5 / 4)
