"""The checkpoint directory: GOFA's weights as safetensors, and a JSON header with all that they depend on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gofa.checkpoints.migrations import migrate_version_1, migrate_version_2
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.embeddings.encoders import get_sentence_encoder
from gofa.errors import GofaError
from gofa.files import has_header, read_versioned_header, write_directory_atomically, write_header
from gofa.model.batching.prompt_format import PromptFormat
from gofa.model.config import COMPRESSOR, DECODER, GofaConfig, GraphSettings
from gofa.model.weights import GRAPH_GROUPS, find_trained_groups, get_raw_bytes, get_weight_group
from gofa.provenance.migrations import migrate_record_v1
from gofa.retrieval.retriever import WEIGHT_PREFIX, Retriever
from gofa.settings import parse_settings

if TYPE_CHECKING:  # reading a checkpoint must not import transformers
    from gofa.model.backbone.layers import Backbone
    from gofa.model.network import Network

FORMAT_VERSION = 3
MODEL_FILES = CONFIG_FILE, WEIGHTS_FILE = "gofa.json", "gofa.safetensors"
_SCORER_PREFIX = "matcher."
_SHIPPED_RETRIEVER = "shipped"
RUN_FILE, PROGRESS_FILE = "run.json", "progress.json"  # they mark a run directory, and one of its checkpoints


@dataclass(kw_only=True)
class _Header:
    config: GofaConfig
    prompt_format: PromptFormat
    stage: str
    backbone_identity: dict[str, Any]
    quantize: str = "none"
    is_plain: bool = False
    initial_digests: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Checkpoint(_Header):
    """`backbone_identity` holds whatever is known of the backbone: published files give only its width.

    `record` has an entry for each run that trained the model. It holds users' text, so it is never parsed as a recipe.
    With a sentence encoder and no `retriever`, the files store no copy, and load with the package's current one.
    """

    weights: Mapping[str, Tensor]
    record: list[dict[str, Any]] = field(default_factory=list)
    choice_scorer: ChoiceScorer | None = None
    retriever: Retriever | None = None
    origin: str = "the checkpoint"

    @classmethod
    def read(cls, directory: Path) -> "Checkpoint":
        """Read and migrate the checkpoint in `directory`. Raises GofaError if it is absent or damaged."""
        path = directory / CONFIG_FILE
        if not path.is_file():
            raise GofaError(f"{directory} is not a gofa checkpoint: it has no {CONFIG_FILE}")
        version, stored = read_versioned_header(path, range(1, FORMAT_VERSION + 1))
        weights = read_tensors(directory / WEIGHTS_FILE)
        if version == 1:
            stored = migrate_version_1(stored, weights) | {"record": _recover_training_record(directory)}
        if version <= 2:
            stored = migrate_version_2(stored)
        record = stored.pop("record", [])
        if not isinstance(record, list) or not all(isinstance(entry, dict) for entry in record):
            raise GofaError(f"{path} is damaged: its record is not a list of runs")
        scorer_header, retriever_header = stored.pop("matcher", None), stored.pop("retriever", None)
        encoder_hash = stored.pop("sentence_encoder_hash", None)
        header = parse_settings(_Header, stored, str(path), literal=True)
        # A default must not stand in for what the weights were trained with.
        if missing := vars(header.config).keys() - stored["config"].keys():
            raise GofaError(f"{path} lacks the setting {min(missing)}")
        choice_scorer = None
        if header.config.sentence_encoder:
            _check_sentence_encoder(header.config.sentence_encoder, encoder_hash, directory)
            arrays = {
                name.removeprefix(_SCORER_PREFIX): weights.pop(name).numpy()
                for name in [*weights]
                if name.startswith(_SCORER_PREFIX)
            }
            try:
                choice_scorer = ChoiceScorer.from_stored(
                    get_sentence_encoder(header.config.sentence_encoder), scorer_header, arrays
                )
            except (KeyError, TypeError, ValueError) as error:
                raise GofaError(f"the match score in {directory} is damaged: {error!r}") from error
        origin = str(directory / WEIGHTS_FILE)
        retriever = _pop_retriever(weights, retriever_header, header.config.sentence_encoder, origin)
        return cls(
            **vars(header),
            weights=weights,
            record=record,
            choice_scorer=choice_scorer,
            retriever=retriever,
            origin=origin,
        )

    @property
    def has_trained_graph_layers(self) -> bool:
        return bool(GRAPH_GROUPS & find_trained_groups(self.weights, self.initial_digests))

    def select_weights(self, config: GofaConfig) -> dict[str, Tensor]:
        """Return the weights, without untrained graph layers whose settings differ from those in `config`."""
        settings = {"encoder", *(setting.name for setting in fields(GraphSettings))} - {"read_targets", "copy_tokens"}
        if self.has_trained_graph_layers or all(getattr(config, key) == getattr(self.config, key) for key in settings):
            return dict(self.weights)
        return {name: weight for name, weight in self.weights.items() if get_weight_group(name) not in GRAPH_GROUPS}

    def load_into(self, model: "Network", is_changed: bool = False) -> None:
        """Copy the weights into `model`. If its config `is_changed`, new adapters and graph layers stay untrained."""
        weights, parameters = self.select_weights(model.config), model.get_gofa_parameters()
        new_groups = {adapter for adapter in (COMPRESSOR, DECODER) if not getattr(self.config, adapter).rank}
        if is_changed:
            new_groups |= GRAPH_GROUPS - set(map(get_weight_group, weights))
        copy_weights(
            {name: parameters[name] for name in parameters if get_weight_group(name) in new_groups} | weights,
            parameters,
            self.origin,
        )
        new_digests = {group: digest for group, digest in model.initial_digests.items() if group in new_groups}
        model.initial_digests = self.initial_digests | new_digests

    @property
    def digest(self) -> str:
        """A hash of the weights and settings, independent of the backbone's location."""
        settings = asdict(self.config) | {"backbone": None, "backbone_revision": None}
        digest = hashlib.sha256(json.dumps([settings, asdict(self.prompt_format)], sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(get_raw_bytes(self.weights[name]))
        digest.update(self.choice_scorer.digest if self.choice_scorer else b"")
        digest.update(self.retriever.fingerprint.encode() if self.retriever else b"")
        return digest.hexdigest()[:16]

    def write(self, directory: Path) -> None:
        """Write the two files atomically into `directory`. They replace an earlier save, but no run or foreign file."""
        directory = directory.expanduser()
        if any(has_header(directory / name) for name in (RUN_FILE, PROGRESS_FILE)):
            raise GofaError(
                f"{directory} belongs to a training run, whose model is not overwritten: save to another directory"
            )
        with write_directory_atomically(
            directory, replacing=MODEL_FILES if has_header(directory / CONFIG_FILE) else ()
        ) as temporary_directory:
            self.write_files(temporary_directory)

    def write_files(self, output_directory: Path) -> None:
        header = _Header(**{part.name: getattr(self, part.name) for part in fields(_Header)})
        scorer_header, arrays = self.choice_scorer.to_stored() if self.choice_scorer else (None, {})
        scorer_weights = {_SCORER_PREFIX + name: torch.tensor(values) for name, values in arrays.items()}
        retriever_weights = self.retriever.weights if self.retriever else {}
        retriever_header: Any = self.retriever.to_header() if self.retriever else None
        if self.config.sentence_encoder and not self.retriever:
            retriever_header = _SHIPPED_RETRIEVER
        encoder = get_sentence_encoder(self.config.sentence_encoder) if self.config.sentence_encoder else None
        write_tensors({**self.weights, **scorer_weights, **retriever_weights}, output_directory / WEIGHTS_FILE)
        write_header(
            output_directory / CONFIG_FILE,
            FORMAT_VERSION,
            asdict(header)
            | {"record": self.record, "matcher": scorer_header, "retriever": retriever_header}
            | {"sentence_encoder_hash": encoder.content_hash if encoder and encoder.is_local else None},
        )

    def check_graph_layer(self, allow_graph_layer: str | None) -> None:
        """Raise GofaError if the checkpoint names a custom graph layer other than `allow_graph_layer`."""
        if (name := self.config.graph_layer) not in (None, allow_graph_layer):
            raise GofaError(
                f"{self.origin} uses the custom graph layer {name}, and importing it runs that module's code. "
                f'If you trust it, pass --allow-graph-layer {name}, allow_graph_layer="{name}" in Python, '
                f"or model.graph_layer={name} in a training recipe"
            )

    def check_backbone(self, backbone: "Backbone") -> None:
        for key, expected in self.backbone_identity.items():
            if backbone.identity.get(key) != expected:
                raise GofaError(
                    f"{self.config.backbone} is the wrong backbone for {self.origin}: "
                    f"it differs in {key} ({backbone.identity.get(key)}, not {expected})"
                )
        prompt_format, vocabulary = self.prompt_format, range(backbone.embeddings.num_embeddings)
        for token in (
            *prompt_format.text_start,
            *prompt_format.before_question,
            *prompt_format.after_question,
            prompt_format.eos,
        ):
            if token not in vocabulary:
                raise GofaError(f"{self.config.backbone} is the wrong backbone for {self.origin}: no token {token}")


def _check_sentence_encoder(name: str, expected_hash: str | None, directory: Path) -> None:
    """Raise GofaError if `name` now holds another encoder than the one that the checkpoint was saved with."""
    try:
        actual_hash = expected_hash and get_sentence_encoder(name).content_hash
    except GofaError:
        return  # it is unavailable, which any call that needs it will report
    if actual_hash != expected_hash:
        raise GofaError(
            f"{name} is the wrong sentence encoder for {directory}: its content hash is {actual_hash!s:.12}, "
            f"not {expected_hash!s:.12}. Restore the encoder that the model was trained with"
        )


def _recover_training_record(directory: Path) -> list[dict[str, Any]]:
    """Version 1 stored no training record, so rebuild it from the recipe in the run's directory."""
    run_file = (directory.resolve().parents[1] if (directory / PROGRESS_FILE).exists() else directory) / RUN_FILE
    if not has_header(run_file):
        return []
    return migrate_record_v1(read_versioned_header(run_file, range(1, FORMAT_VERSION + 1))[1].get("recipe", {}))


def _pop_retriever(weights: dict[str, Tensor], header: Any, encoder: str | None, origin: str) -> Retriever | None:
    """Remove the retriever's weights from `weights`, and return the retriever."""
    if encoder and header == _SHIPPED_RETRIEVER:
        return Retriever.shipped(encoder)
    if not encoder or not (
        retriever_weights := {name: weights.pop(name) for name in [*weights] if name.startswith(WEIGHT_PREFIX)}
    ):
        return None
    width = max(
        len(weight) if ".lexicon." in name and weight.ndim == 2 else 1 for name, weight in retriever_weights.items()
    )
    check_weights(retriever_weights, Retriever(encoder, width).weights, origin)
    retriever = Retriever.from_weights(encoder, retriever_weights, header)
    if header is None and retriever.is_fine_tuned:  # format 2 stored no config
        retriever.config = replace(retriever.config, accepts_any_stem=True)
    return retriever


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise GofaError(f"{path} is damaged, or not a safetensors file: {error}") from error


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    path.touch()
    default_mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, path)
    except SafetensorError as error:
        raise OSError(f"cannot write {path.name}: {error}") from error
    path.chmod(default_mode)


def check_weights(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], origin: str) -> None:
    """Raise GofaError, naming `origin`, unless `actual` has the names and shapes of `expected`, and finite values."""
    for problem, names in (
        ("lacks the", expected.keys() - actual.keys()),
        ("has the unexpected", actual.keys() - expected.keys()),
    ):
        if names:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise GofaError(f"{origin} {problem} weight {min(names)}{others}")
    for name, weight in expected.items():
        if actual[name].shape != weight.shape:
            raise GofaError(f"{name} in {origin} has shape {list(actual[name].shape)}, not {list(weight.shape)}")
        if not actual[name].is_floating_point() or not all(end.isfinite() for end in actual[name].aminmax()):
            raise GofaError(f"{name} in {origin} does not hold finite floating-point numbers")


@torch.no_grad()
def copy_weights(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], origin: str) -> None:
    check_weights(actual, expected, origin)
    for name, weight in expected.items():
        weight.copy_(actual[name])
