import json
from dataclasses import replace

import numpy as np
import pytest

from gofa import Gofa, GofaConfig, Graph
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.evaluation.metrics import Prediction
from gofa.tasks.classifier_examples import collect_choice_examples
from gofa.tasks.mixture import Mixture
from gofa.training.ensemble_weights import fit_ensemble_weights
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe

SPLITS = ("train", "train", "train", "val", "test")


@pytest.fixture(scope="module")
def graph():
    """Each node's neighbours have the other label, which only tuning can find out."""
    nodes = [{"id": n, "text": "note", "label": f"side {n % 2}", "split": SPLITS[n % 5]} for n in range(200)]
    edges = [{"source": n, "target": (n + step) % 200} for n in range(200) for step in (1, 13, 27)]
    return Graph.from_records(nodes, edges)


def train_model(directory, source, **settings):
    start = {} if "init_from" in settings else {"model": {"backbone": "random:tiny", "max_length": 16}}
    settings = {"max_steps": 0, "validation_samples": 0, "samples_per_step": 2, "num_workers": 0} | start | settings
    Trainer(Recipe(str(directory), data=[source], **settings), "finetune").run()
    return Gofa.from_pretrained(directory)


@pytest.mark.slow
def test_run_with_zero_steps_fits_and_stores_classifier(graph, tmp_path, monkeypatch):
    model = train_model(tmp_path / "run", Source(graph, "node"))
    monkeypatch.setattr(model, "score_choices", None)
    nodes = graph.get_split_nodes("test").tolist()
    answers = model.ask(graph, about=[[node] for node in nodes])
    assert answers == [f"side {node % 2}" for node in nodes]
    assert answers[0].nodes[0] == "4" and {"3", "5", "17"} < set(answers[0].nodes)
    assert model.ask(graph, "Which side?", "4", ["side 1", "side 0"]).probabilities == pytest.approx(
        answers[0].probabilities
    )

    later = train_model(tmp_path / "later", Source(graph, "link"), init_from=str(tmp_path / "run"))
    assert [classifier.kind for classifier in later.choice_scorer.classifiers] == ["node", "link"]
    assert later.ask(graph, about="4").probabilities == answers[0].probabilities

    header = tmp_path / "later" / "gofa.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"matcher": {"heads": 3}}))
    with pytest.raises(GofaError, match=r"the match score in .* is damaged"):
        Gofa.from_pretrained(header.parent)


@pytest.mark.slow
def test_ensemble_without_validation_questions_gets_equal_weights(graph, tmp_path):
    classifiers = [
        train_model(
            tmp_path / split, Source(graph, "node", split=split, hops=1), max_steps=1
        ).choice_scorer.classifiers[0]
        for split in ("train", "all")
    ]
    assert [(classifier.decoder_weight, classifier.match_weight) for classifier in classifiers] == [(0, 1), (0.5, 0.5)]


@pytest.mark.parametrize(("decoder_signal", "prior_signal"), [(0, 0), (3, 0), (3, 30)])
def test_ensemble_weights_include_decoder_only_if_validation_improves(graph, decoder_signal, prior_signal):
    """A retriever prior that already decides every question leaves nothing for the decoder to add."""
    model, mixture = Gofa.create(GofaConfig("random:tiny")), Mixture([Source(graph, "node", hops=0)])
    model.choice_scorer = model.choice_scorer.fit_classifiers([collect_choice_examples(mixture.samplers[0])])
    samples, rng, predictions = mixture.draw_held_out_samples("val", None)["node"], np.random.default_rng(0), []
    for sample in samples:
        is_answer = np.array([choice == sample.targets[0].answer for choice in sample.targets[0].choices])
        signals = {"decoder": decoder_signal, "match": 0.5}
        routes = {name: signal * is_answer + rng.normal(size=2) for name, signal in signals.items()}
        blank = Prediction("node", [], "", sample.targets[0].label, probabilities=dict.fromkeys(graph.label_names, 0.5))
        predictions.append(replace(blank, routes=routes | {"prior": prior_signal * is_answer}))
    accuracy = np.mean([prediction.correct for prediction in fit_ensemble_weights(model, samples, predictions)])
    (classifier,) = model.choice_scorer.classifiers
    if decoder_signal and not prior_signal:
        assert classifier.decoder_weight > classifier.match_weight
    else:
        assert (classifier.decoder_weight, classifier.match_weight) == (0, 1)
    assert (accuracy > 0.9) == bool(decoder_signal)
