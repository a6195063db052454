"""The original code's numbers, through `gofa convert`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gofa import Gofa, GofaError, Sample, Target
from gofa.checkpoints.published import convert_weight, read_published
from gofa.cli.main import app
from tests.tiny import compute_gradients, compute_relative_error

PARITY = Path(__file__).parents[1] / "parity"
COMPRESSOR = PARITY / "mistral_7b_ft_icae.safetensors"
CASES = {case["name"]: case for case in json.loads((PARITY / "cases.json").read_bytes())}
EXPECTED = load_file(PARITY / "expected.safetensors")


def build_sample(name):
    case = CASES[name]
    return Sample(case["nodes"], [tuple(edge) for edge in case["edges"]], [Target(**t) for t in case["targets"]])


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("converted")
    for name in ("pretrained", "instruct"):
        files = ["--compressor", COMPRESSOR, "--weights", PARITY / f"{name}.pth", "--out", directory / name]
        app([str(part) for part in ("convert", "--backbone", PARITY / "backbone", *files)], standalone_mode=False)
    return directory


@pytest.fixture(scope="module")
def models(converted):
    options = {"dtype": "float32", "device": "cpu", "max_length": 64}
    return {directory.name: Gofa.from_pretrained(directory, **options) for directory in converted.iterdir()}


@pytest.mark.parametrize("checkpoint", ["pretrained", "instruct"])
@pytest.mark.parametrize("name", CASES)
def test_converted_model_matches_original_outputs(models, checkpoint, name):
    model, sample, expected = models[checkpoint], build_sample(name), CASES[name]["expected"][checkpoint]
    tokenized = model.tokenize(sample)
    assert set(tokenized.nodes) <= set(map(tuple, CASES[name]["node_token_ids"]))
    assert [token for target in tokenized.targets for token in target.answers[0]] == expected["answer_token_ids"]
    torch.testing.assert_close(torch.stack(model.memory([sample])[0]), EXPECTED[f"{name}.memory"], atol=1e-4, rtol=0)
    losses = np.concatenate([answer.token_nll for answer in model.token_losses([sample])[0]])
    np.testing.assert_allclose(losses, EXPECTED[f"{name}.{checkpoint}.token_nll"], atol=1e-4, rtol=0)
    assert model.generate_tokens([sample], 8) == [expected["greedy_token_ids"]]


@pytest.mark.parametrize("prefix", ["question.pretrained", "mixed.pretrained", "question.instruct"])
def test_converted_model_matches_original_gradients(models, prefix):
    name, checkpoint = prefix.split(".")
    actual = compute_gradients(models[checkpoint], models[checkpoint].loss([build_sample(name)]))
    errors = {
        weight_name: compute_relative_error(actual[weight_name], expected)
        for key, tensor in EXPECTED.items()
        if key.startswith(f"{prefix}.grad.")
        for weight_name, expected in convert_weight(key.removeprefix(f"{prefix}.grad."), tensor, "decoder_lora", PARITY)
    }
    assert len(errors) >= 32
    assert max(errors.values()) < 1e-2, errors


def test_score_command_matches_original_losses(converted, gofa_command, tmp_path):
    path = tmp_path / "samples.jsonl"
    path.write_text("".join(json.dumps(case) + "\n" for case in CASES.values()))
    output = gofa_command("score", converted / "instruct", path, "--max-length", 64, "--dtype", "float32", "--json")
    expected = [case["expected"]["instruct"]["loss"] for case in CASES.values()]
    assert [json.loads(line)["loss"] for line in output.splitlines()] == pytest.approx(expected, abs=1e-4)


def read_modified_weights(tmp_path, change):
    torch.save(change(torch.load(PARITY / "instruct.pth")), tmp_path / "changed.pth")
    return read_published(str(PARITY / "backbone"), COMPRESSOR, tmp_path / "changed.pth")


def test_read_published_old_key_names_give_equal_weights(tmp_path):
    def age(tensors):
        return {
            k.replace("model.icae", "llm_model.model.icae").replace("default", "decadapt"): t
            for k, t in tensors.items()
        }

    old, new = read_modified_weights(tmp_path, age), read_modified_weights(tmp_path, dict)
    assert old.config == new.config
    torch.testing.assert_close(old.weights, new.weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors | {"2.surprise.weight": torch.ones(2)}, "unexpected weight 2.surprise.weight"),
        (lambda tensors: {k: t for k, t in tensors.items() if k != "3.ff_gate"}, "lacks .*3.feed_forward_gate"),
        (lambda tensors: tensors | {"0.o_proj.weight": torch.ones(2, 2)}, r"0.output.weight .* shape \[2, 2\]"),
        (lambda tensors: tensors | {"0.attn_gate": torch.tensor([torch.nan])}, "attention_gate .* finite"),
        (list, "dictionary of tensors"),
    ],
)
def test_read_published_invalid_weight_raises(tmp_path, change, message):
    with pytest.raises(GofaError, match=message):
        Gofa.from_checkpoint(read_modified_weights(tmp_path, change))


def test_read_published_pickle_payload_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(GofaError, match="no code in it was run"):
        read_modified_weights(tmp_path, lambda tensors: tensors | {"extra": Payload()})
    assert not (tmp_path / "ran").exists()
