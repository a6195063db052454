import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from gofa import Gofa, GofaConfig, GofaError, Sample, Target
from gofa.embeddings.encoders import SentenceEncoder
from gofa.model.backbone.random_tiny import build_byte_tokenizer
from gofa.model.config import Lora
from tests.tiny import CITIES, build_language_model, perturb_weights

PARITY = Path(__file__).parents[1] / "parity"


def make_model(backbone="random:tiny", seed=0):
    config = GofaConfig(str(backbone), num_graph_layers=1, decoder_lora=Lora(2), compressor_lora=Lora(2))
    return perturb_weights(Gofa.create(config, dtype="float32", seed=seed))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def saved(tmp_path):
    make_model().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_checkpoint_round_trip_preserves_loss(saved):
    loaded, original = Gofa.from_pretrained(saved, dtype="float32"), make_model()
    assert loaded.loss([CITIES]) == original.loss([CITIES])
    assert loaded.fingerprint == original.fingerprint != make_model(seed=1).fingerprint
    assert sorted(read_files(saved)) == ["gofa.json", "gofa.safetensors"]
    assert len({path.stat().st_mode for path in saved.iterdir()}) == 1
    stored = {name.split(".")[0] for name in load_file(saved / "gofa.safetensors")}
    assert stored == {
        "graph_layers",
        "embeddings",
        "output_map",
        "direct_readout",
        "compressor_lora",
        "decoder_lora",
        "retriever",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("embeddings.memory"), "lacks the weight embeddings.memory"),
        (lambda weights: weights.update(extra=torch.ones(1)), "unexpected weight extra"),
        (lambda weights: weights.update({"output_map.weight": torch.ones(1)}), "output_map.weight .* shape"),
    ],
)
def test_checkpoint_invalid_weight_raises_named_error(saved, change, message):
    weights = {name: weight.clone() for name, weight in load_file(saved / "gofa.safetensors").items()}
    change(weights)
    save_file(weights, saved / "gofa.safetensors")
    with pytest.raises(GofaError, match=message):
        Gofa.from_pretrained(saved)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gofa.safetensors", lambda data: data[:-9], "is damaged"),
        ("gofa.safetensors", lambda data: (PARITY / "pretrained.pth").read_bytes(), "not a safetensors file"),
        ("gofa.json", lambda data: data[:50], "is damaged"),
        ("gofa.json", lambda data: b"[" * 100_000, "is damaged"),
        ("gofa.json", lambda data: data.replace(b'"format_version": 3', b'"format_version": 9'), "format version 9"),
        ("gofa.json", lambda data: data.replace(b'"scale_updates": true,', b""), "lacks the setting scale_updates"),
        ("gofa.json", lambda data: data.replace(b"gate_init", b"gait"), "gait"),
        ("gofa.json", lambda data: data.replace(b"random:tiny", b"${oc.env:HOME}"), "only recipes may"),
    ],
)
def test_checkpoint_damaged_file_gives_one_line_error(saved, gofa_command, tmp_path, name, change, message):
    (saved / name).write_bytes(change((saved / name).read_bytes()))
    sample = {"nodes": ["a"], "edges": [], "targets": [{"node": 0, "prompt": "", "answer": "b"}]}
    (tmp_path / "one.jsonl").write_text(json.dumps(sample))
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{message}[^\n]*$"):
        gofa_command("score", saved, tmp_path / "one.jsonl")


def test_checkpoint_accepts_moved_backbone_and_rejects_changed_one(tmp_path):
    for name, std in (("first", 0.15), ("copy", 0.15), ("other", 0.2)):
        build_language_model(initializer_range=std).save_pretrained(tmp_path / name)
        build_byte_tokenizer().save_pretrained(tmp_path / name)
    model = make_model(tmp_path / "first")
    model.save_pretrained(tmp_path / "model")
    moved = Gofa.from_pretrained(tmp_path / "model", backbone=tmp_path / "copy", dtype="bfloat16")
    assert moved.backbone.identity == model.backbone.identity
    with pytest.raises(GofaError, match=r"other is the wrong backbone .* differs in weights"):
        Gofa.from_pretrained(tmp_path / "model", backbone=tmp_path / "other")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A loopback stand-in for the Hub's file downloads. Fill it as `hub[repository, revision] = {name: bytes}`."""
    repositories = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, _, name = rest.partition("/")
            commits = {hashlib.sha1(repr(key).encode()).hexdigest(): key for key in repositories}
            commit = next((c for c, key in commits.items() if key[0] == repository and revision in (c, key[1])), None)
            self.body = repositories[commits[commit]].get(name) if commit else None
            self.send_response(404 if self.body is None else 200)
            if self.body is None:
                self.send_header("X-Error-Code", "EntryNotFound" if commit else "RevisionNotFound")
            self.send_header("X-Repo-Commit", commit or "")
            self.send_header("ETag", hashlib.sha1(self.body or b"").hexdigest())
            self.send_header("Content-Length", str(len(self.body or b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body or b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": endpoint, "HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(tmp_path / "cache")}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield repositories
        server.shutdown()


def test_hub_revision_loads_online_and_from_cache(hub, saved, tmp_path, monkeypatch):
    make_model(seed=1).save_pretrained(tmp_path / "old")
    hub["me/model", "main"], hub["me/model", "v1"] = read_files(saved), read_files(tmp_path / "old")
    assert (
        Gofa.from_pretrained("me/model", revision="v1", dtype="float32").fingerprint == make_model(seed=1).fingerprint
    )
    with pytest.raises(GofaError, match="me/model is not a directory"):
        Gofa.from_pretrained("me/model", revision="v2")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert (
        Gofa.from_pretrained("me/model", revision="v1", dtype="float32").fingerprint == make_model(seed=1).fingerprint
    )
    with pytest.raises(GofaError, match="offline mode is on"):
        Gofa.from_pretrained("me/model")


@pytest.mark.parametrize(
    ("variant", "name", "source", "max_length"),
    [
        (None, "instruct_1_ckpt.pth", "instruct", 1024),
        (None, "nb_instruct.pth", "instruct", 1024),
        ("instruct_2", "instruct_2_ckpt.pth", "instruct", 1024),
        ("pretrained", "best_ckpt_3.pth", "pretrained", 128),
        ("pretrained", "mistral_qamag03_best_ckpt.pth", "pretrained", 128),
    ],
)
def test_hub_published_variant_matches_reference_loss(hub, variant, name, source, max_length):
    compressor = "mistral_7b_ft_icae.safetensors"
    hub["WFRaain/GOFA", "main"] = {name: (PARITY / f"{source}.pth").read_bytes()}
    hub["sggetao/icae", "main"] = {compressor: (PARITY / compressor).read_bytes()}
    model = Gofa.from_pretrained("WFRaain/GOFA", variant=variant, backbone=PARITY / "backbone", dtype="float32")
    case = json.loads((PARITY / "cases.json").read_bytes())[0]
    sample = Sample(case["nodes"], case["edges"], [Target(**case["targets"][0])])
    assert model.config.max_length == max_length
    assert model.loss([sample]).item() == pytest.approx(case["expected"][source]["loss"], abs=1e-4)


def test_push_to_hub_uploads_checkpoint_and_card(hub, monkeypatch):
    def upload_folder(api, repo_id, folder_path, commit_message):
        hub[repo_id, "main"] = read_files(Path(folder_path))
        return SimpleNamespace(commit_url="address")

    api = huggingface_hub.HfApi
    monkeypatch.setattr(api, "create_repo", lambda api, name, **options: SimpleNamespace(repo_id=f"me/{name}"))
    monkeypatch.setattr(api, "repo_info", lambda api, name: SimpleNamespace(private=name == "me/model"))
    monkeypatch.setattr(api, "file_exists", lambda *arguments: False)
    monkeypatch.setattr(api, "upload_folder", upload_folder)
    model = make_model()
    with pytest.raises(GofaError, match="me/public exists and is public"):
        model.push_to_hub("public")
    assert hub == {} and model.push_to_hub("public", private=False) == model.push_to_hub("model") == "address"
    assert Gofa.from_pretrained("me/model", dtype="float32").fingerprint == model.fingerprint
    card = huggingface_hub.ModelCard(hub["me/model", "main"]["README.md"].decode())
    assert card.data.library_name == "gofa"
    assert 'from_pretrained("me/model")' in card.text


@pytest.mark.parametrize("setting", ["backbone", "sentence_encoder"])
def test_push_to_hub_with_local_path_fails_before_any_request(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(huggingface_hub, "HfApi", None)
    model = make_model()
    setattr(model.config, setting, str(tmp_path))
    with pytest.raises(GofaError, match=f"set model.config.{setting} to its Hub id"):
        model.push_to_hub("model")


def test_checkpoint_with_replaced_sentence_encoder_is_rejected(saved, monkeypatch):
    assert json.loads((saved / "gofa.json").read_text())["sentence_encoder_hash"] == "random:tiny"
    monkeypatch.setattr(SentenceEncoder, "content_hash", "other weights")
    with pytest.raises(GofaError, match="random:tiny is the wrong sentence encoder"):
        Gofa.from_pretrained(saved)
