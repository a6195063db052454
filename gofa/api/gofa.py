"""The class that users call: create, load, save and ask."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor

from gofa.checkpoints import hub
from gofa.checkpoints.format import Checkpoint
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.embeddings.encoders import get_sentence_encoder, select_default_encoder_name, strip_token_limit
from gofa.inference import asking, batch_jobs
from gofa.inference.trained_model import TrainedModel
from gofa.kernels.devices import select_device, select_dtype
from gofa.model.backbone.layers import Backbone
from gofa.model.backbone.loading import load_backbone
from gofa.model.batching.prompt_format import PromptFormat
from gofa.model.config import GofaConfig
from gofa.model.weights import find_trained_groups, get_raw_bytes
from gofa.retrieval.retriever import Retriever


class Gofa(TrainedModel):
    """Construct with `create` or `from_pretrained`. `stage` names the last training command."""

    ask = asking.ask
    complete = asking.complete
    embed = asking.embed
    predict = batch_jobs.predict

    def __init__(self, config: GofaConfig, backbone: Backbone, prompt_format: PromptFormat | None = None) -> None:
        if (directory := Path(config.backbone).expanduser()).is_dir():
            config = replace(config, backbone=str(directory.resolve()))
        if config.sentence_encoder == "auto":
            config = replace(config, sentence_encoder=select_default_encoder_name(backbone.width))
        elif config.sentence_encoder and Path(config.sentence_encoder).is_dir():
            config = replace(config, sentence_encoder=str(Path(config.sentence_encoder).resolve()))
        super().__init__(config, backbone, prompt_format)
        self.choice_scorer = (
            ChoiceScorer(get_sentence_encoder(config.sentence_encoder)) if config.sentence_encoder else None
        )
        self.retriever = Retriever.shipped(config.sentence_encoder) if config.sentence_encoder else None
        self.stage = "untrained"
        self.is_plain = False
        self.record = []

    @classmethod
    def create(
        cls,
        config: GofaConfig,
        *,
        dtype: str | torch.dtype = "auto",
        quantize: str = "auto",
        device: str | torch.device | None = None,
        seed: int = 0,
    ) -> "Gofa":
        """Return a new model with untrained graph layers, on the backbone that `config` names.

        `auto` quantizes to int8 where that is faster, unless float32 is asked for.
        """
        is_exact = quantize == "auto" and dtype in ("float32", torch.float32)
        backbone = _load_backbone(config, dtype, "none" if is_exact else quantize, device)
        with torch.random.fork_rng(devices=[backbone.device] if backbone.device.type == "cuda" else []):
            torch.manual_seed(seed)
            return cls(config, backbone)

    @classmethod
    def from_pretrained(
        cls,
        path: str | Path,
        *,
        revision: str | None = None,
        variant: str | None = None,
        backbone: str | Path | None = None,
        dtype: str | torch.dtype = "auto",
        quantize: str | None = None,
        device: str | torch.device | None = None,
        max_length: int | None = None,
        allow_graph_layer: str | None = None,
    ) -> "Gofa":
        """Load a directory or a Hub repository. `backbone` overrides the stored location of the same backbone.

        Without `quantize`, the backbone is quantized as it was when the model was saved.
        A plain chat model gets the shipped retriever. A checkpoint with a custom graph layer raises `GofaError` unless
        `allow_graph_layer` names that `module:Class`.
        """
        stored = hub.fetch_checkpoint_or_config(path, revision, variant, backbone)
        if isinstance(stored, GofaConfig):
            config = replace(stored, max_length=stored.max_length if max_length is None else max_length)
            model = cls.create(config, dtype=dtype, quantize=quantize or "auto", device=device)
            model.is_plain = True
            return model
        if max_length is not None:
            stored.config = replace(stored.config, max_length=max_length)
        return cls.from_checkpoint(
            stored, dtype=dtype, quantize=quantize, device=device, allow_graph_layer=allow_graph_layer
        )

    @classmethod
    def from_checkpoint(
        cls,
        stored: Checkpoint,
        *,
        dtype: str | torch.dtype = "auto",
        quantize: str | None = None,
        device: str | torch.device | None = None,
        config: GofaConfig | None = None,
        allow_graph_layer: str | None = None,
    ) -> "Gofa":
        """`config` replaces the stored one, as `Checkpoint.load_into` describes."""
        stored.check_graph_layer(allow_graph_layer)
        backbone = _load_backbone(config or stored.config, dtype, quantize or stored.quantize, device)
        stored.check_backbone(backbone)
        model = cls(config or stored.config, backbone, stored.prompt_format)
        model.stage, model.record, model.is_plain = stored.stage, list(stored.record), stored.is_plain
        if model.choice_scorer and stored.choice_scorer:
            model.choice_scorer = replace(stored.choice_scorer, encoder=model.choice_scorer.encoder)
        if (encoder := model.config.sentence_encoder) == stored.config.sentence_encoder:
            model.retriever = stored.retriever
        elif (
            encoder
            and stored.retriever
            and strip_token_limit(encoder) == strip_token_limit(stored.retriever.encoder.name)
        ):
            model.retriever = Retriever.from_weights(encoder, stored.retriever.weights, stored.retriever.to_header())
        stored.load_into(model, is_changed=config is not None)
        return model

    def to_checkpoint(self, weights: dict[str, Tensor] | None = None) -> Checkpoint:
        """Return the stored form of this model. `weights` override parameters, e.g. with float32 master weights."""
        self.check_graph_layers()
        return Checkpoint(
            config=self.config,
            prompt_format=self.prompt_format,
            stage=self.stage,
            backbone_identity=self.backbone.identity,
            quantize=self.backbone.quantization,
            is_plain=self.is_plain and not find_trained_groups(self.get_gofa_parameters(), self.initial_digests),
            initial_digests=self.initial_digests,
            record=self.record,
            choice_scorer=self.choice_scorer,
            retriever=self.retriever,
            weights={**self.get_gofa_parameters(), **(weights or {})},
        )

    def save_pretrained(self, directory: str | Path) -> None:
        self.to_checkpoint().write(Path(directory))

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the checkpoint with a model card, and return the commit's URL."""
        return hub.push_checkpoint(self.to_checkpoint(), repo_id, private, token)

    @property
    def fingerprint(self) -> str:
        """A hash of the config and weights that determine this model's outputs."""
        settings = asdict(replace(self.config, backbone="", backbone_revision=None))
        metadata = [settings, asdict(self.prompt_format), self.backbone.identity, str(self.backbone.dtype)]
        metadata += [self.backbone.quantization]
        digest = hashlib.sha256(json.dumps(metadata).encode())
        for weight in self.get_gofa_parameters().values():
            digest.update(get_raw_bytes(weight))
        digest.update(self.choice_scorer.digest if self.choice_scorer else b"")
        digest.update((self.retriever.fingerprint + "plain" * self.is_plain).encode() if self.retriever else b"")
        return digest.hexdigest()[:16]


def _load_backbone(
    config: GofaConfig, dtype: str | torch.dtype, quantize: str, device: str | torch.device | None
) -> Backbone:
    device = select_device(device)
    return load_backbone(config.backbone, config.backbone_revision, select_dtype(dtype, device), device, quantize)
