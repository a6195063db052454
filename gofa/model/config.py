"""Model configuration. docs/model.md describes each field."""

import re
from dataclasses import asdict, dataclass, field

from gofa.errors import GofaError

MAX_MEMORY_TOKENS = 4096
MAX_LORA_RANK = 4096
MAX_COPY_HEADS = 64
COMPRESSOR, DECODER = "compressor_lora", "decoder_lora"  # the adapters' names, which are also config fields
RANDOM_TINY = "random:tiny"


@dataclass
class Lora:
    """A low-rank adapter whose update is scaled by alpha / rank. Rank 0 means none."""

    rank: int = 0
    alpha: float = 32.0
    dropout: float = 0.0
    modules: list[str] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.rank <= MAX_LORA_RANK or not 0 <= self.dropout < 1:
            raise GofaError(f"a LoRA needs a rank from 0 to {MAX_LORA_RANK} and a dropout in [0, 1), not {self}")


@dataclass(kw_only=True)
class GraphSettings:
    """The settings of `encoder: graph`."""

    num_graph_layers: int = 3
    graph_layer: str | None = None
    num_graph_heads: int | None = None
    num_summing_heads: int = 0
    num_copy_heads: int = 0
    copy_tokens: int = 224
    mark_subjects: bool = False
    gate_init: float = 0.5
    scale_updates: bool = True
    identity_init: bool = True
    read_targets: bool = False

    @property
    def has_copy_attention(self) -> bool:
        """Copy attention takes one step per graph layer, so `num_graph_layers: 0` turns it off too."""
        return bool(self.num_copy_heads and self.num_graph_layers)


@dataclass(kw_only=True)
class HierarchySettings:
    """The settings of `encoder: hierarchy`."""

    fan_outs: list[int] = field(default_factory=lambda: [8, 4])
    read_all_summaries: bool = False


ENCODERS = {"graph": GraphSettings, "hierarchy": HierarchySettings}


def get_unused_defaults(encoder: str) -> dict[str, object]:
    """Return the settings that `encoder` does not read, with their default values."""
    return {
        key: value
        for name, settings_class in ENCODERS.items()
        if name != encoder
        for key, value in asdict(settings_class()).items()
    }


@dataclass
class GofaConfig(GraphSettings, HierarchySettings):
    backbone: str
    backbone_revision: str | None = None
    num_memory_tokens: int = 8
    max_length: int = 128
    compressor_lora: Lora = field(default_factory=Lora)
    decoder_lora: Lora = field(default_factory=Lora)
    memory_phrase: str | None = "The main topic of this text is"
    map_output: bool = True
    standardize: bool = True
    direct_readout: bool = True
    keyword_slots: bool = False
    question_first: bool = True
    evidence_tokens: int = 256
    sentence_encoder: str | None = "auto"
    encoder: str = "graph"

    def __post_init__(self) -> None:
        minimums = {"num_memory_tokens": 1, "num_graph_layers": 0, "num_graph_heads": 1, "num_copy_heads": 0}
        for name, minimum in (minimums | {"max_length": 2, "evidence_tokens": 0, "copy_tokens": 1}).items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise GofaError(f"{name} must be at least {minimum}, not {value}")
        if self.num_copy_heads > MAX_COPY_HEADS:
            raise GofaError(f"num_copy_heads is {self.num_copy_heads}; the limit is {MAX_COPY_HEADS}")
        if self.graph_layer is not None and not re.fullmatch(r"\w[\w.]*:\w[\w.]*", self.graph_layer):
            raise GofaError(f"graph_layer must have the form module:Class, not {self.graph_layer!r}")
        if self.encoder not in ENCODERS:
            raise GofaError(f"encoder must be {' or '.join(ENCODERS)}, not {self.encoder!r}")
        if min(self.fan_outs, default=0) < 1:
            raise GofaError(f"fan_outs must list one or more numbers above 0, not {self.fan_outs}")
        for name, default in get_unused_defaults(self.encoder).items():
            if getattr(self, name) != default:
                raise GofaError(f"{name} has no effect when encoder is {self.encoder}")
        if self.num_memory_tokens > MAX_MEMORY_TOKENS:
            raise GofaError(f"num_memory_tokens is {self.num_memory_tokens}; the limit is {MAX_MEMORY_TOKENS}")
