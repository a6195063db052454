"""Models with the shipped retriever, on the tiny sentence encoder and on the real one."""

import pytest

from gofa import Gofa, GofaConfig
from gofa.embeddings.encoders import DEFAULT_ENCODER, get_sentence_encoder


@pytest.fixture(scope="session")
def real_model():
    if not get_sentence_encoder(DEFAULT_ENCODER).is_local:
        pytest.skip(f"{DEFAULT_ENCODER} is not in the Hugging Face cache")
    return Gofa.create(GofaConfig("random:tiny", num_graph_layers=1, max_length=32, sentence_encoder=DEFAULT_ENCODER))


@pytest.fixture(scope="session")
def real_retriever(real_model):
    return real_model.retriever
