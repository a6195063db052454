"""The retriever's thresholds and calibration, which a checkpoint stores beside the scorer's weights."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from gofa.embeddings.encoders import DEFAULT_ENCODER, SentenceEncoder, strip_token_limit
from gofa.retrieval.english import SYNONYM_PAIRS
from gofa.retrieval.relations import center_vectors
from gofa.settings import parse_settings

SHIPPED_CONFIG_PATH = Path(__file__).with_name("shipped.json")
# Mean cosines of `SYNONYM_PAIRS` under the default encoder, from `measure_cosines`.
_DEFAULT_RAW_UNRELATED, _DEFAULT_RAW_SYNONYM, _DEFAULT_CENTERED_SYNONYM = 0.32, 0.76, 0.67
_MIN_CENTERED_SYNONYM = 0.2  # below this, an encoder matches spellings only


@dataclass
class RetrieverConfig:
    """The cosine thresholds hold for one sentence encoder, and the calibration for one scorer."""

    answer_threshold: float = 0.5  # the minimum probability of an answer
    absent_threshold: float = 0.5  # the minimum probability of "not in the graph"
    # Logistic regression weights by feature name; see `calibration.py`.
    answer_weights: dict[str, float] = field(default_factory=dict)
    absent_weights: dict[str, float] = field(default_factory=dict)
    # Centered cosines of a word with a relation or type name.
    related_cosine: float = 0.28
    synonym_cosine: float = 0.42
    same_word_cosine: float = 0.6
    # The raw cosine of a question with a node text from which that text is evidence.
    text_cosine: float = 0.35
    # Learned by fine-tuning: stems that need no explanation, and whether the decoder was tuned on open questions.
    known_stems: list[str] = field(default_factory=list)
    has_open_questions: bool = False
    # Set for a scorer that was fine-tuned without recording `known_stems`. Only the scorer then judges a path's words.
    accepts_any_stem: bool = False

    def is_known_stem(self, stem: str) -> bool:
        return self.accepts_any_stem or stem in self.known_stems


def is_default_encoder(name: str) -> bool:
    return strip_token_limit(name) in (DEFAULT_ENCODER, DEFAULT_ENCODER.partition("/")[2])


def measure_cosines(encoder: SentenceEncoder) -> tuple[float, float, float]:
    """Return the mean raw cosine of unrelated words, and the mean raw and centered cosines of synonyms."""
    left, right = (encoder.encode(words) for words in zip(*SYNONYM_PAIRS, strict=True))
    cosines, centered = left @ right.T, center_vectors(left, encoder) * center_vectors(right, encoder)
    unrelated = cosines[~np.eye(len(cosines), dtype=bool)].mean()
    return float(unrelated), float(cosines.diagonal().mean()), float(centered.sum(1).mean())


@cache
def get_shipped_config(encoder: SentenceEncoder) -> RetrieverConfig:
    """Return the packaged config. For a non-default `encoder`, map the cosine thresholds to its measured range."""
    stored = json.loads(SHIPPED_CONFIG_PATH.read_text("utf-8"))
    config = parse_settings(RetrieverConfig, stored, str(SHIPPED_CONFIG_PATH), literal=True)
    if is_default_encoder(encoder.name):
        return config
    unrelated, raw_synonym, centered_synonym = measure_cosines(encoder)
    if centered_synonym < _MIN_CENTERED_SYNONYM:
        return replace(config, text_cosine=round(unrelated + (1 - unrelated) * config.text_cosine, 2))
    raw_scale = (raw_synonym - unrelated) / (_DEFAULT_RAW_SYNONYM - _DEFAULT_RAW_UNRELATED)
    centered_scale = centered_synonym / _DEFAULT_CENTERED_SYNONYM
    return replace(
        config,
        related_cosine=round(config.related_cosine * centered_scale, 2),
        synonym_cosine=round(config.synonym_cosine * centered_scale, 2),
        same_word_cosine=round(config.same_word_cosine * centered_scale, 2),
        text_cosine=round(unrelated + (config.text_cosine - _DEFAULT_RAW_UNRELATED) * raw_scale, 2),
    )
