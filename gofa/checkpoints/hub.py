"""Resolution of a checkpoint by directory or Hub id, and uploads to the Hub."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import huggingface_hub

from gofa.checkpoints import published
from gofa.checkpoints.format import CONFIG_FILE, RUN_FILE, WEIGHTS_FILE, Checkpoint
from gofa.checkpoints.runs import find_model_directory
from gofa.embeddings.encoders import DEFAULT_ENCODER, select_default_encoder_name
from gofa.errors import GofaError
from gofa.files import MINI_MODEL_NAME, get_mini_model_path
from gofa.model.config import RANDOM_TINY, GofaConfig

_BACKBONE_FILE = "config.json"
CARD = """---
{metadata}
---

# {repo_id}

A GOFA graph-language model ([arXiv:2407.09709](https://arxiv.org/abs/2407.09709)) on the frozen backbone
`{config.backbone}`, which this repository does not hold.

| setting | value |
|---|---|
| training stage | {stage} |
| memory tokens | {config.num_memory_tokens} |
| graph layers | {config.num_graph_layers} |
| tokens read of each text | {config.max_length} |
| stored parameters | {num_parameters:,} |

```python
import gofa

model = gofa.Gofa.from_pretrained("{repo_id}")
graph = gofa.Graph.load("my-graph")
print(model.ask(graph, "What is this about?", about=["a-node-id"]))
```
"""


class ModelNotFoundError(GofaError):
    """The name is neither a local directory nor available from the Hub."""


def fetch_checkpoint(
    path: str | Path, revision: str | None, variant: str | None, backbone: str | Path | None
) -> Checkpoint:
    """Read the checkpoint at `path`: a directory, a run or a Hub id. `backbone` overrides the backbone's location."""
    if str(path) == MINI_MODEL_NAME and not Path(path).exists():
        path = get_mini_model_path()
    directory = Path(path).expanduser()
    name, is_local = str(path), directory.exists()
    if name.lower() == published.REPO.lower() and not is_local:
        return fetch_published(revision, variant or published.DEFAULT_VARIANT, backbone)
    if variant is not None:
        raise GofaError(f"only {published.REPO} has variants; {name} has no {variant!r}")
    if is_local and revision is not None:
        raise GofaError(f"{name} is a directory, so it has no revision {revision!r}")
    checkpoint = Checkpoint.read(find_model_directory(directory) if is_local else _download_checkpoint(name, revision))
    if backbone is not None:
        checkpoint.config = replace(checkpoint.config, backbone=str(backbone), backbone_revision=None)
    return checkpoint


def fetch_checkpoint_or_config(
    path: str | Path, revision: str | None, variant: str | None, backbone: str | Path | None
) -> Checkpoint | GofaConfig:
    """Like `fetch_checkpoint`, but for a plain language model return the config of a new model on it."""
    name, directory = str(path), Path(path).expanduser()
    if name == RANDOM_TINY:
        settings = {"hidden_size": 0}
    elif (directory / _BACKBONE_FILE).is_file() and not any(
        (directory / file_name).exists() for file_name in (CONFIG_FILE, RUN_FILE)
    ):
        settings = _read_backbone_config(directory / _BACKBONE_FILE)
    else:
        try:
            return fetch_checkpoint(path, revision, variant, backbone)
        except ModelNotFoundError as error:
            try:
                settings = _read_backbone_config(_download_file(name, (_BACKBONE_FILE,), revision))
            except ModelNotFoundError:
                raise error from None
    if variant or backbone:
        raise GofaError(f"{name} is a plain language model, so it takes no variant and no other backbone")
    encoder = select_default_encoder_name(settings["hidden_size"]) if "hidden_size" in settings else DEFAULT_ENCODER
    return GofaConfig(name, revision, sentence_encoder=encoder)


def _read_backbone_config(path: Path) -> dict[str, int]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise GofaError(f"{path} is damaged: {error}") from error


def _download_checkpoint(repo_id: str, revision: str | None) -> Path:
    directory = _download_file(repo_id, (CONFIG_FILE,), revision).parent
    _download_file(repo_id, (WEIGHTS_FILE,), directory.name)  # the directory is named after the commit
    return directory


def fetch_published(revision: str | None, variant: str | None, backbone: str | Path | None) -> Checkpoint:
    """Read the published compressor, with the graph layers of `variant` unless that is None."""
    if variant is not None and variant not in published.VARIANTS:
        raise GofaError(f"{published.REPO} has no variant {variant!r}; it has {', '.join(published.VARIANTS)}")
    weights = None if variant is None else _download_file(published.REPO, published.VARIANTS[variant], revision)
    compressor = _download_file(published.COMPRESSOR_REPO, (published.COMPRESSOR_FILE,), None)
    return published.read_published(str(backbone or published.BACKBONE), compressor, weights)


def _download_file(repo_id: str, names: tuple[str, ...], revision: str | None) -> Path:
    """Download the first of `names` that the repository has."""
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError  # imports httpx

    try:
        return Path(huggingface_hub.hf_hub_download(repo_id, names[0], revision=revision))
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError) as error:
        if isinstance(error, EntryNotFoundError) and names[1:]:
            return _download_file(repo_id, names[1:], revision)
        cause = str(error).strip().splitlines()[0]
        if huggingface_hub.is_offline_mode() and not isinstance(error, HFValidationError):
            cause = "offline mode is on, and it is not in the cache"
        raise ModelNotFoundError(
            f"{repo_id} is not a directory, and its {names[0]} cannot be downloaded from the Hub: {cause}"
        ) from error


def push_checkpoint(checkpoint: Checkpoint, repo_id: str, private: bool, token: str | None) -> str:
    """Upload `checkpoint` and return the commit's URL. Raises GofaError if it would expose a path or the model."""
    for setting in ("backbone", "sentence_encoder"):
        if (name := getattr(checkpoint.config, setting)) and Path(name).is_absolute():
            raise GofaError(
                f"the {setting} is the local directory {name}, which others cannot load; "
                f"set model.config.{setting} to its Hub id first"
            )
    api = huggingface_hub.HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if private and not api.repo_info(repo_id).private:
        raise GofaError(f"{repo_id} exists and is public: make it private, use another name, or pass private=False")
    on_hub = ":" not in checkpoint.config.backbone
    metadata = huggingface_hub.ModelCardData(
        library_name="gofa", tags=["graph-language-model"], base_model=checkpoint.config.backbone if on_hub else None
    )
    card = CARD.format(
        metadata=metadata.to_yaml(),
        repo_id=repo_id,
        config=checkpoint.config,
        stage=checkpoint.stage,
        num_parameters=sum(weight.numel() for weight in checkpoint.weights.values()),
    )
    with tempfile.TemporaryDirectory() as directory:
        checkpoint.write(Path(directory))
        if not api.file_exists(repo_id, "README.md"):  # a card that the owner has edited stays
            Path(directory, "README.md").write_text(card, encoding="utf-8")
        return api.upload_folder(repo_id=repo_id, folder_path=directory, commit_message="Upload the model").commit_url
