"""The engines, on a tiny random BERT."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer
from transformers.integrations import deepspeed

from gofa.embeddings import bert, engines
from gofa.embeddings.encoders import get_sentence_encoder, normalize_rows
from gofa.errors import GofaError

WORDS = ["red", "fox", "owl", "query", ":", "##s"]
SHORT_TEXTS = ["", "Red foxs", "owl fox", "fox \ud800 zebra"]
LONG_TEXTS = ["red fox owl " * 13, "owl owl fox " * 13, "fox red " * 100]


def write_encoder(directory, seed=0, pooling="mean"):
    torch.manual_seed(seed)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=64, **sizes))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(directory)
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
        for index, (name, path) in enumerate([("Transformer", ""), ("Pooling", "1_Pooling")])
    ]
    files = {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": 48},
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode": pooling},
    }
    (directory / "1_Pooling").mkdir()
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    return str(directory)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_bert_engine_matches_sentence_transformers(tmp_path, pooling):
    name = write_encoder(tmp_path, pooling=pooling)
    encoder, reference = get_sentence_encoder(name), engines._TorchEngine(name, ("", ""))
    assert isinstance(encoder._engine, bert.BertEngine) and encoder.content_hash == reference.content_hash
    expected = normalize_rows(reference.encode([text.replace("\ud800", "?") for text in SHORT_TEXTS + LONG_TEXTS], 48))
    np.testing.assert_allclose(encoder.encode(SHORT_TEXTS), expected[:4], atol=1e-5)
    np.testing.assert_allclose(encoder.encode(LONG_TEXTS), expected[4:], atol=0.01)


def test_encode_vector_does_not_depend_on_batch_or_threads(name, monkeypatch):
    encoder, texts = get_sentence_encoder(name), LONG_TEXTS + SHORT_TEXTS
    expected = np.concatenate([encoder.encode([text], cache_phrases=False) for text in texts])
    monkeypatch.setattr(bert, "_get_thread_count", lambda: 3)
    np.testing.assert_allclose(encoder.encode(texts, cache_phrases=False), expected, atol=1e-6)


def test_content_hash_pins_weights_but_not_name_or_token_limit(name, tmp_path):
    encoder = get_sentence_encoder(name)
    copy = get_sentence_encoder(f"{shutil.copytree(name, tmp_path / 'copy')}@10", encoder.content_hash)
    np.testing.assert_allclose(copy.encode(["red fox " * 9]), encoder.encode(["red fox " * 4]), atol=1e-6)
    assert copy.fingerprint != encoder.fingerprint and pickle.loads(pickle.dumps(copy)) is copy
    other = get_sentence_encoder(write_encoder(tmp_path / "other", seed=1), encoder.content_hash)
    with pytest.raises(GofaError, match="other is not the one that this model was trained with"):
        other.encode(["fox"])


@pytest.mark.parametrize(
    ("directory", "files", "document"),
    [
        ("e5-small-v2", {}, "query: fox"),
        ("copy", {"README.md": 'Each input text should start with "query: " or "passage: ".'}, "query: fox"),
        ("copy", {"config_sentence_transformers.json": '{"prompts": {"query": "query: "}}'}, "fox"),
    ],
)
def test_encode_adds_declared_prefix(name, tmp_path, directory, files, document):
    copy = shutil.copytree(name, tmp_path / directory)
    for file, content in files.items():
        (copy / file).write_text(content)
    encoder = get_sentence_encoder(str(copy))
    vectors = np.concatenate([encoder.encode(["fox"]), encoder.encode(["fox"], is_query=True)])
    np.testing.assert_allclose(vectors, get_sentence_encoder(name).encode([document, "query: fox"]), atol=1e-6)


def test_bert_engine_corrupt_cached_model_is_rebuilt(name, cache_directory):
    expected = bert.BertEngine(Path(name), ("", "")).encode(["fox"], 48)
    (path,) = cache_directory.rglob("*.bin")
    path.write_bytes(path.read_bytes()[:5000] + bytes(100) + path.read_bytes()[5100:])
    assert (bert.BertEngine(Path(name), ("", "")).encode(["fox"], 48) == expected).all()


def test_has_word_requires_single_token(name):
    assert [get_sentence_encoder(name).has_word(word) for word in ("Fox", "foxs")] == [True, False]


def test_load_truncated_weights_names_encoder(name, tmp_path):
    copy = shutil.copytree(name, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(GofaError, match=r"cannot load the sentence encoder .*copy"):
        get_sentence_encoder(str(copy)).encode(["fox"])


def test_torch_engine_under_zero3_loads_whole_weights(tmp_path):
    name = write_encoder(tmp_path, pooling="max")
    config = deepspeed.HfDeepSpeedConfig({"zero_optimization": {"stage": 3}})
    try:
        encoder = get_sentence_encoder(name)
        assert encoder.encode(["fox"]).shape == (1, 32) and isinstance(encoder._engine, engines._TorchEngine)
        assert deepspeed.deepspeed_config() == config.config and not torch.distributed.is_initialized()
    finally:
        deepspeed.unset_hf_deepspeed_config()


@pytest.mark.slow
def test_bert_engine_imports_no_torch(name):
    code = "import sys; from gofa.embeddings.encoders import get_sentence_encoder as get\n"
    code += "get(sys.argv[1]).encode(['fox', 'fox ' * 40]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, name], text=True).split()
    assert "onnxruntime" in modules and not {"torch", "transformers", "sentence_transformers"} & {*modules}
