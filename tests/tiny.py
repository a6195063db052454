"""Tiny random models and graphs."""

import torch
import transformers
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig, Sample, Target
from gofa.model.backbone.loading import wrap_backbone
from gofa.model.backbone.random_tiny import build_byte_tokenizer
from gofa.model.config import Lora

SHAPE = {
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}

CITIES = Sample(
    ["Lyon is a city.", "The Rhône", "France", "", "Which river?"],
    [(1, 0, "flows through"), (0, 1, "lies on"), (2, 0, "contains"), (3, 2, ""), (0, 4, "asks"), (4, 0, "about")],
    [Target(4, "Which river?", "The Rhône."), Target(2, "", "is large")],
)


def build_language_model(family="llama", **changes):
    torch.manual_seed(0)
    shape = SHAPE | changes
    if family == "falcon":
        del shape["head_dim"]
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **shape))


def build_tiny_model(family="llama", shape=None, device="cpu", dtype=torch.float32, quantize="none", **settings):
    """A model in which every own weight matters: gates are open and no LoRA half is zero."""
    stock = build_language_model(family, **shape or {})
    for weight in stock.parameters():
        weight.data = weight.data.to(dtype)
    backbone = wrap_backbone(stock, build_byte_tokenizer(), torch.device(device), quantize)
    defaults = {"num_memory_tokens": 3, "max_length": 24, "keyword_slots": True}
    if settings.get("encoder", "graph") == "graph":
        defaults |= {"num_graph_layers": 2, "num_summing_heads": 1}
    loras = {"compressor_lora": Lora(2, 4.0), "decoder_lora": Lora(2, 4.0)}
    return perturb_weights(Gofa(GofaConfig(family, **defaults | loras | settings), backbone))


@torch.no_grad()
def perturb_weights(model):
    generator = torch.Generator().manual_seed(1)
    for name, weight in model.get_gofa_parameters().items():
        if "gate" not in name:
            weight.add_(0.05 * torch.randn(weight.shape, generator=generator).to(weight))
    return model


def compute_gradients(model, loss):
    weights = {name: weight for name, weight in model.get_gofa_parameters().items() if weight.requires_grad}
    found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True, materialize_grads=True)
    return dict(zip(weights, found, strict=True))


def compute_relative_error(found, expected):
    return float((found.float().cpu() - expected.cpu()).norm() / expected.norm().clamp(min=1e-6).cpu())


texts = st.sampled_from(["same", "", "</s>"]) | st.text("abc é", max_size=30)


@st.composite
def samples(draw):
    """Graphs with no edges, self-loops, repeated edges, equal and empty texts, and hubs."""
    nodes = draw(st.lists(texts, min_size=1, max_size=8))
    node = st.integers(0, len(nodes) - 1)
    edges = draw(st.lists(st.tuples(node, node, st.sampled_from(["cites", "is a part of", ""])), max_size=12))
    edges += edges[: draw(st.integers(0, 2))]
    if draw(st.booleans()):
        hub = draw(node)
        edges += [(source, hub, "spoke") for source in range(len(nodes))]
    targets = draw(st.lists(st.builds(Target, node, texts, texts), min_size=1, max_size=3))
    return Sample(nodes, edges, targets)
