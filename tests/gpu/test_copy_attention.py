import pytest
import torch

from gofa.model.copying.plan import CopyLabels, CopyPlan
from tests import tiny
from tests.model.test_copy_attention import build_copying_model, get_graphs


def run_copy_attention(device):
    model = build_copying_model(device=device)
    model.load_state_dict(build_copying_model().state_dict())
    model.copy_attention.requires_grad_()
    graphs = get_graphs(model, tiny.CITIES)
    distribution = model.copy_attention(model.backbone.embeddings.weight, CopyPlan.from_graphs(graphs))
    loss = distribution.compute_losses(CopyLabels.from_graphs(graphs, 2)).sum()
    loss.backward()
    gradient = model.copy_attention.node_input.weight.grad.cpu()
    with torch.no_grad():
        return loss.item(), model.loss([tiny.CITIES]).item(), gradient.flatten().tolist()


@pytest.mark.slow
def test_copy_attention_on_cuda_matches_cpu(cuda):
    *expected_losses, expected_gradient = run_copy_attention("cpu")
    with cuda():
        *losses, gradient = run_copy_attention("cuda")
    assert losses == pytest.approx(expected_losses, abs=2e-3)
    assert gradient == pytest.approx(expected_gradient, abs=2e-3)
