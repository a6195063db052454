"""Backbones as they are published: pre-quantized files, unsupported architectures and chat templates."""

import subprocess
import sys

import pytest
import torch
import transformers

from gofa import Gofa, GofaConfig, GofaError
from gofa.model.backbone.random_tiny import build_byte_tokenizer
from gofa.model.batching.prompt_format import derive_prompt_format
from gofa.model.config import Lora
from tests.tiny import CITIES, build_language_model, compute_relative_error

WIDE = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "initializer_range": 0.05, "num_hidden_layers": 2}
TURNS = "{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}<end_of_turn>\n{% endfor %}"


def compute_memory(directory, quantize):
    config = GofaConfig(str(directory), num_graph_layers=1, sentence_encoder=None, compressor_lora=Lora(2))
    model = Gofa.create(config, dtype="float32", quantize=quantize, device="cpu")
    return torch.stack(model.memory([CITIES])[0])


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.05), (4, 0.3)])
def test_bitsandbytes_backbone_approximates_original_in_every_mode(tmp_path, bits, tolerance):
    pytest.importorskip("bitsandbytes")
    build_language_model(**WIDE).save_pretrained(tmp_path / "original")
    quantization = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "original", quantization_config=quantization, device_map="cpu"
    ).save_pretrained(tmp_path / "quantized")
    for name in ("original", "quantized"):
        build_byte_tokenizer().save_pretrained(tmp_path / name)
    expected = compute_memory(tmp_path / "original", "none")
    for mode in ("none", "int8", "4bit")[: 2 if bits == 8 else 3]:
        assert 0 < compute_relative_error(compute_memory(tmp_path / "quantized", mode), expected) < tolerance


def test_backbone_with_unknown_quantization_is_rejected_without_weights(tmp_path):
    transformers.LlamaConfig(quantization_config={"quant_method": "awq", "bits": 4}).save_pretrained(tmp_path)
    with pytest.raises(GofaError, match="pre-quantized with awq"):
        Gofa.create(GofaConfig(str(tmp_path)))


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        ("gemma4_text", "differ in head size"),
        ("gpt_oss", "sinks"),
        ("mamba", "not one stack"),
        ("bloom", "attention be replaced"),
        ("bert", "not one stack"),
    ],
)
def test_unsupported_architecture_is_rejected_without_weights(tmp_path, family, reason):
    transformers.AutoConfig.for_model(family, num_hidden_layers=6).save_pretrained(tmp_path)
    with pytest.raises(GofaError, match=f"the {family} architecture cannot be a backbone: .*{reason}"):
        Gofa.create(GofaConfig(str(tmp_path)))


def derive_format(template):
    tokenizer = build_byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>", "<end_of_turn>"]})
    tokenizer.chat_template = template
    return tokenizer, derive_prompt_format(tokenizer)


def test_prompt_format_end_token_is_the_templates_end_of_turn():
    tokenizer, prompt_format = derive_format(TURNS)
    assert tokenizer.decode([prompt_format.eos]) == "<end_of_turn>"
    assert derive_format("{% for m in messages %}{{ m.content }}\n{% endfor %}")[1].eos == tokenizer.eos_token_id


@pytest.mark.parametrize(
    ("opening", "expected"),
    [("<think>\n", "<think>\n\n</think>\n\n"), ("[THINK]", "[THINK]\n[/THINK]\n\n"), ("<think></think>",) * 2],
)
def test_prompt_format_closes_an_open_reasoning_tag(opening, expected):
    tokenizer, prompt_format = derive_format(TURNS + "{% if add_generation_prompt %}" + opening + "{% endif %}")
    assert tokenizer.decode(prompt_format.after_question) == "<end_of_turn>\n" + expected


def test_prompt_format_with_dated_template_uses_a_fixed_date():
    tokenizer, prompt_format = derive_format("{{ strftime_now('%d %b %Y') }}" + TURNS)
    assert tokenizer.decode(prompt_format.before_question) == "01 Jan 2025<turn>user:"


@pytest.mark.slow
def test_loading_a_lora_checkpoint_does_not_import_bitsandbytes(tmp_path):
    Gofa.create(GofaConfig("random:tiny", decoder_lora=Lora(2))).save_pretrained(tmp_path)
    script = "import gofa, sys; gofa.Gofa.from_pretrained(sys.argv[1]).reconstruct('a')"
    script += "; print('bitsandbytes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "False\n"
