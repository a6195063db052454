import numpy as np
import pytest
import torch
import transformers

from gofa import Gofa, GofaConfig, GofaError
from gofa.model.backbone.loading import TESTED_ARCHITECTURES
from gofa.model.backbone.random_tiny import build_byte_tokenizer
from gofa.model.batching.prompt_format import derive_prompt_format
from tests.oracle import Oracle
from tests.tiny import CITIES, build_language_model, build_tiny_model, compute_gradients

SHAPES = {
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
    "qwen3": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
    "gemma2": {"sliding_window": 5, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.15},
    "granite": {"logits_scaling": 2.0, "embedding_multiplier": 3.0},
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 1},
}


@pytest.mark.parametrize(
    "family", [*sorted(TESTED_ARCHITECTURES), "gpt_neox", "phi3", "olmo2", "opt", "granite", "mixtral"]
)
def test_backbone_family_equals_stock_model(family):
    model = build_tiny_model(family, SHAPES.get(family))
    oracle = Oracle(model)
    expected = oracle.token_losses(CITIES)
    actual = np.concatenate([answer.token_nll for answer in model.token_losses([CITIES])[0]])
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-4)
    model.train()  # the backbone's own dropout must stay off
    actual_gradients, expected_gradients = (
        compute_gradients(model, model.loss([CITIES])),
        compute_gradients(model, expected.mean()),
    )
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-4, rtol=1e-3)
    assert model.generate_tokens([CITIES], 8) == [oracle.generate(CITIES, 8)]


@pytest.mark.parametrize(
    ("family", "shape"),
    [("bloom", {}), ("mamba", {}), ("falcon", {"alibi": True}), ("gpt_oss", {"num_local_experts": 4}), ("bert", {})],
)
def test_backbone_unsupported_architecture_raises_named_error(family, shape):
    with pytest.raises(GofaError, match=f"the {family} architecture cannot be a backbone"):
        build_tiny_model(family, shape)


def test_load_backbone_encoder_decoder_fails_before_weights_load(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(GofaError, match="t5 architecture is not a decoder-only"):
        Gofa.create(GofaConfig(str(tmp_path)))


def test_load_backbone_missing_weight_raises(tmp_path):
    stock = build_language_model()
    stock.save_pretrained(
        tmp_path, state_dict={k: v for k, v in stock.state_dict().items() if k != "model.norm.weight"}
    )
    build_byte_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(GofaError, match=r"lacks the weight model\.norm\.weight"):
        Gofa.create(GofaConfig(str(tmp_path)))


def test_prompt_format_with_chat_template_uses_template_tokens():
    tokenizer = build_byte_tokenizer()
    tokenizer.chat_template = "<s>U:{{ messages[0].content }}</s>{% if add_generation_prompt %}A:{% endif %}"
    pieces = derive_prompt_format(tokenizer)
    assert (tokenizer.decode(pieces.before_question), tokenizer.decode(pieces.after_question)) == ("<s>U:", "</s>A:")
    assert (pieces.text_start, pieces.after_question[0], pieces.eos) == ([0], 1, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_graph_heads": 5}, "must divide"),
        ({"num_graph_heads": 2, "num_summing_heads": 3}, "from 0 to the 2 heads"),
        ({"num_graph_layers": 5}, "has 4"),
        ({"max_length": 4000}, "positions"),
    ],
)
def test_config_exceeding_backbone_sizes_raises(settings, message):
    with pytest.raises(GofaError, match=message):
        build_tiny_model(**settings)
