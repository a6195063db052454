from operator import eq

import pytest
import torch

from gofa import Gofa, GofaError
from gofa.model.backbone.layers import Backbone
from gofa.model.copying.selection import select_nodes
from gofa.training import copy_stage
from tests.training.runs import create_trainer, read_records

STRUCTURE = "data=[{graph: 'generated:citations', task: {common_neighbours: 3}, hops: 2, nodes_per_hop: 3}]"
COPYING = ("model.num_copy_heads=1", "model.max_length=16", "samples_per_step=1", "validation_samples=0", STRUCTURE)


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(copy_stage, "SAMPLES_PER_STEP", 8)


def get_copy_weights(directory):
    return Gofa.from_pretrained(directory, dtype="float32").copy_attention.state_dict()


@pytest.mark.slow
def test_copy_stage_learns_common_neighbors_without_backbone_layers(tmp_path, monkeypatch):
    trainer = create_trainer(tmp_path, *COPYING, "max_steps=0", "copy.max_steps=70", "dtype=float32")
    with monkeypatch.context() as patch:
        patch.delattr(Backbone, "run")
        trainer.run()
    model = Gofa.from_pretrained(tmp_path, dtype="float32")
    (samples,) = trainer.mixture.draw_held_out_samples("val", 20).values()
    graphs = [graph for sample in samples for _, graph in model.sample_tokenizer.tokenize_for_copy_loss(sample)]
    selections = select_nodes(model.copy_attention, model.backbone.embeddings.weight, graphs)
    expected = [{node for _, (node,) in graph.alignment.spans} for graph in graphs]
    assert {0, 1} <= set(map(len, expected))
    actual = [{node for head in heads for node in head.nodes} for heads in selections]
    assert sum(map(eq, actual, expected)) >= 0.8 * len(expected) > expected.count(set())


@pytest.mark.slow
def test_copy_weights_stay_frozen_in_network_steps_and_train_again_in_finetune(tmp_path):
    create_trainer(tmp_path / "first", *COPYING, "max_steps=1", "copy.max_steps=2").run()
    weights = get_copy_weights(tmp_path / "first")
    assert weights["mode_output.bias"].any()
    create_trainer(tmp_path / "first", *COPYING, "max_steps=2", "copy.max_steps=2").run()
    torch.testing.assert_close(get_copy_weights(tmp_path / "first"), weights, atol=0, rtol=0)

    settings = (f"init_from={tmp_path / 'first'}", *COPYING, "max_steps=1")
    trainer = create_trainer(tmp_path / "second", *settings, stage="finetune")
    trainer.run()
    (stage_directory,) = (tmp_path / "second").glob("copy-*")
    assert len(read_records(stage_directory)) == copy_stage.STEPS_PER_NETWORK_STEP
    tuned_weights = get_copy_weights(tmp_path / "second")
    assert not tuned_weights["mode_output.bias"].equal(weights["mode_output.bias"])
    torch.testing.assert_close(tuned_weights, trainer.model.copy_attention.float().state_dict(), atol=0, rtol=0)


@pytest.mark.slow
def test_finetune_adds_copy_attention_to_trained_model_without_it(tmp_path):
    create_trainer(tmp_path / "first", *COPYING, "model.num_copy_heads=0", "max_steps=1").run()
    create_trainer(tmp_path / "second", f"init_from={tmp_path / 'first'}", *COPYING, "max_steps=1").run()
    assert get_copy_weights(tmp_path / "second")["mode_output.bias"].any()


@pytest.mark.parametrize(
    ("setting", "message"), [("copy.max_steps=5", "need model.num_copy_heads"), ("distill=true", "only to train-comp")]
)
def test_trainer_refuses_setting_without_effect(tmp_path, setting, message):
    with pytest.raises(GofaError, match=message):
        create_trainer(tmp_path, setting)


@pytest.mark.parametrize(("method", "has_evidence"), [("auto", True), ("decoder", False)])
def test_recipe_method_decoder_trains_without_retriever_evidence(tmp_path, method, has_evidence):
    trainer = create_trainer(tmp_path, f"method={method}", "data=[{graph: 'generated:chat', task: chat}]")
    assert bool(trainer.mixture.get_sample(0).targets[0].evidence) == has_evidence
