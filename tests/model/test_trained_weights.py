"""Whether a weight has been trained follows from the weight, and each encoder has its own settings."""

import json

import pytest
import torch

from gofa import Gofa, GofaConfig, GofaError
from gofa.model.weights import find_trained_groups
from tests.tiny import CITIES
from tests.training.runs import create_trainer


def downgrade_to_version_1(path):
    header = json.loads(path.read_text())
    keys = ("config", "prompt_format", "stage", "backbone_identity")
    path.write_text(json.dumps({"format_version": 1, **{key: header[key] for key in keys}}))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("is_trained", [False, True])
def test_calibration_after_custom_training_loop_resets_nothing(tmp_path, version, is_trained):
    config = GofaConfig("random:tiny", num_memory_tokens=4, num_graph_layers=2, sentence_encoder=None)
    model = Gofa.create(config, dtype="float32", device="cpu")
    if is_trained:
        model.loss([CITIES]).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    model.save_pretrained(tmp_path / "model")
    if version == 1:
        downgrade_to_version_1(tmp_path / "model/gofa.json")
    started = create_trainer(tmp_path / "run", f"init_from={tmp_path / 'model'}").model.get_gofa_parameters()
    changed = {
        name for name, weight in model.get_gofa_parameters().items() if not torch.equal(started[name].cpu(), weight)
    }
    assert changed == {name for name in started if ".standardizer." in name and not is_trained}


def test_trained_groups_after_save_and_cast_are_empty(tmp_path):
    Gofa.create(GofaConfig("random:tiny"), dtype="float32").save_pretrained(tmp_path)
    model = Gofa.from_pretrained(tmp_path, dtype="bfloat16")
    assert find_trained_groups(model.get_gofa_parameters(), model.initial_digests) == set()
    model.graph_layers[1].query.weight.data[3] += 0.01
    assert find_trained_groups(model.get_gofa_parameters(), model.initial_digests) == {"graph_layers"}


GRAPH = {"gate_init": 0.1, "read_targets": True, "num_graph_layers": 2, "num_graph_heads": 1, "num_summing_heads": 1}
GRAPH |= {"scale_updates": False, "identity_init": False}


@pytest.mark.parametrize(
    ("encoder", "key", "value"),
    [
        *(("hierarchy", *item) for item in GRAPH.items()),
        ("graph", "fan_outs", [2]),
        ("graph", "read_all_summaries", True),
    ],
)
def test_config_with_other_encoder_setting_raises(encoder, key, value):
    with pytest.raises(GofaError, match=f"{key} has no effect when encoder is {encoder}"):
        GofaConfig("random:tiny", encoder=encoder, **{key: value})


def test_trainer_without_validate_at_start_validates_only_at_the_end(tmp_path):
    create_trainer(tmp_path, "validate_at_start=false", "max_steps=1", "validation_samples=1").run()
    assert [json.loads(line)["step"] for line in (tmp_path / "validation.jsonl").read_text().splitlines()] == [1]
