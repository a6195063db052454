"""Custom graph layers, through the example in docs/extending.md, and the control without graph layers."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gofa import Gofa, GofaConfig, GofaError, Sample, Target
from gofa.model.encoders.graph_layer import GraphLayer
from tests.oracle import Oracle
from tests.tiny import CITIES, build_tiny_model, compute_gradients, perturb_weights

MODULE_SOURCE, USAGE_SOURCE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8"), re.DOTALL
)
SAGE = "my_layers:SageLayer"
INVALID_LAYERS = """
class Buffered(nn.BatchNorm1d):
    def __init__(self, width, config):
        super().__init__(width)

class Lazy(nn.LazyLinear):
    def __init__(self, width, config):
        super().__init__(width)

class Pooled(nn.Identity):
    def forward(self, x, edge_index, edge_attr):
        return x.mean(1)
"""


@pytest.fixture(autouse=True)
def layer_module(tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text(MODULE_SOURCE + INVALID_LAYERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("my_layers", None)


def test_docs_example_trains_and_reloads_with_equal_loss():
    variables = {}
    exec(USAGE_SOURCE, variables)
    model, samples = variables["model"], [variables["sample"]]
    assert model.get_gofa_parameters()["graph_layers.2.custom.convolution.lin_l.weight"].grad.any()
    assert variables["loaded"].loss(samples) == model.loss(samples)


@pytest.mark.parametrize("allowed", [None, "other:Layer"])
def test_loading_without_permission_fails_before_import(allowed):
    Gofa.create(GofaConfig("random:tiny", graph_layer=SAGE)).save_pretrained("sage")
    del sys.modules["my_layers"]
    with pytest.raises(GofaError, match=f"--allow-graph-layer {SAGE}"):
        Gofa.from_pretrained("sage", allow_graph_layer=allowed)
    assert "my_layers" not in sys.modules


def test_score_command_with_permission_loads_custom_layer(gofa_command, write):
    model = perturb_weights(Gofa.create(GofaConfig("random:tiny", graph_layer=SAGE), dtype="float32"))
    model.save_pretrained("sage")
    path = write("one.jsonl", [{"nodes": ["a"], "edges": [], "targets": [{"node": 0, "prompt": "", "answer": "b"}]}])
    expected = model.loss([Sample(["a"], [], [Target(0, "", "b")])]).item()
    assert f"{expected:.4f}" in gofa_command("score", "sage", path, "--dtype", "float32", "--allow-graph-layer", SAGE)


def test_custom_layer_batched_equals_unbatched():
    model = build_tiny_model(graph_layer=SAGE)
    samples = [CITIES, Sample(["alone"], [], [Target(0, "", "b")])]
    torch.testing.assert_close(model.memory(samples), [model.memory([sample])[0] for sample in samples])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_layers", "form module:Class"),
        ("absent:Layer", "cannot import graph_layer absent:Layer"),
        ("os:getcwd", "not a subclass"),
        ("torch.nn:Softmax", "cannot be constructed"),
        ("my_layers:Buffered", "has the buffer"),
        ("my_layers:Lazy", "lazy parameters"),
        ("my_layers:Pooled", "must return a tensor of shape"),
    ],
)
def test_invalid_layer_raises_named_error(name, message):
    with pytest.raises(GofaError, match=message):
        build_tiny_model(graph_layer=name).loss([CITIES])


def test_saving_layer_replaced_by_hand_fails():
    class Subclass(GraphLayer):
        pass

    model = Gofa.create(GofaConfig("random:tiny", num_graph_layers=1))
    model.graph_layers = nn.ModuleList([Subclass(model.backbone.width, model.config)])
    with pytest.raises(GofaError, match="set graph_layer"):
        model.save_pretrained("replaced")


def test_zero_graph_layers_equals_oracle_and_ignores_edges():
    model = build_tiny_model(num_graph_layers=0)
    expected = Oracle(model).token_losses(CITIES).mean()
    torch.testing.assert_close(model.loss([CITIES]), expected)
    actual_gradients = compute_gradients(model, model.loss([CITIES]))
    torch.testing.assert_close(actual_gradients, compute_gradients(model, expected), atol=1e-4, rtol=1e-3)
    np.testing.assert_equal(model.loss([replace(CITIES, edges=[])]).item(), model.loss([CITIES]).item())
