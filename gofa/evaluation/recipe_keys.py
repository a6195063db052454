"""The settings of an evaluation. Each is a recipe key and an option of the commands."""

from dataclasses import dataclass, field

from gofa.data.source_settings import SourceSettings, check_limits, declare_setting
from gofa.errors import GofaError
from gofa.inference.defaults import METHOD_OPTIONS

ZERO_SHOT = "gofa-zero-shot"
COMPONENTS = ("match", "decoder")
CHEAP_BASELINES: tuple[str, ...] = (
    "majority",
    "mean",
    "tfidf",
    "tfidf-svm",
    "propagation",
    "tfidf-propagation",
    "vectors",
    "vectors-zero-shot",
)
CHEAP_BASELINES += ("common-neighbours", "text-similarity")
PLAIN_BACKBONES = ("llm", "llm-n")
RETRIEVER, NO_EVIDENCE, NO_GRAPH_LAYERS = "retriever", "no-evidence", "no-graph-layers"
NO_COPY = "no-copy"
BASELINES = (
    ZERO_SHOT,
    "gofa-sn",
    RETRIEVER,
    NO_EVIDENCE,
    NO_GRAPH_LAYERS,
    NO_COPY,
    *COMPONENTS,
    *CHEAP_BASELINES,
    *PLAIN_BACKBONES,
)
METHOD_HELP = "decoder: the network alone, without the retriever, the classifier or evidence."
QUERY_MODEL_HELP = "A model or an endpoint that writes SQL for the factual questions that the retriever declines."
SCORING_MODES = ("likelihood", "per-token", "generate")


@dataclass(kw_only=True)
class SetSettings(SourceSettings):
    """Settings for each graph. `published` maps a source's name to a score that is printed beside ours."""

    limit: int | None = declare_setting("A seeded subset of this many samples for each task.", least=1)
    published: dict[str, float] = field(default_factory=dict)


@dataclass(kw_only=True)
class OverallSettings:
    scoring: str = declare_setting(
        "likelihood (the default), per-token or generate.", "likelihood", among=SCORING_MODES
    )
    method: str = declare_setting(f"{METHOD_HELP}  [default: auto]", "auto", among=METHOD_OPTIONS)
    query_model: str | None = declare_setting(QUERY_MODEL_HELP)
    baselines: list[str] | None = field(
        default=None, metadata={"help": f"{', '.join(BASELINES)}, or none.  [default: those that apply]"}
    )
    max_context_tokens: int | None = declare_setting("Caps the graph text in a baseline's prompt.", least=1)
    max_new_tokens: int = declare_setting("The longest open answer.  [default: 128]", 128, least=1)
    max_length: int | None = declare_setting("Tokens read of each text.  [default: the model's]", least=1)
    seed: int = declare_setting("[default: 0]", 0)

    def __post_init__(self) -> None:
        check_limits(self)
        if unknown := set(self.baselines or ()) - set(BASELINES):
            raise GofaError(f"the baselines are {', '.join(BASELINES)}, or none; not {min(unknown)!r}")
