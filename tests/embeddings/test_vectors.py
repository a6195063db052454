import hashlib
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gofa.embeddings.encoders import TINY_ENCODER, get_sentence_encoder
from gofa.embeddings.vectors import GraphVectors
from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.graphs.text import humanize_relation

ENCODER = get_sentence_encoder(TINY_ENCODER)
TEXTS = [f"node number {index}" for index in range(60)]
EXPECTED = ENCODER.encode(TEXTS).astype(np.float16).astype(np.float32)


@pytest.fixture
def graph():
    nodes = [{"id": f"n{index}", "text": text} for index, text in enumerate(TEXTS)]
    return Graph.from_records(nodes, [{"source": "n0", "target": "n1", "text": "place_of_birth"}])


@pytest.fixture
def directory(graph, tmp_path):
    graph.save(tmp_path / "graph")
    return tmp_path / "graph"


@pytest.fixture
def encoded(monkeypatch):
    texts, encode = [], ENCODER.encode
    monkeypatch.setattr(ENCODER, "encode", lambda new, **options: texts.extend(new) or encode(new, **options))
    return texts


def read_vectors(directory, indices):
    graph = Graph.open(directory)
    return GraphVectors.from_graph(graph, ENCODER).embed_nodes(indices)


def test_tiny_encoder_similar_spellings_are_close():
    dog, dogs, cat, empty = ENCODER.encode(["Sheepdog", "sheepdogs", "cat", ""])
    assert dog @ dogs > 0.6 > abs(dog @ cat)
    assert np.linalg.norm(empty) == pytest.approx(1)
    assert pickle.loads(pickle.dumps(ENCODER)) is ENCODER


def test_embed_relations_identifier_is_humanized(graph):
    assert humanize_relation("/people/person/placeOfBirth") == "people person place Of Birth"
    (vector,) = GraphVectors.from_graph(graph, ENCODER).embed_relations([0])
    assert vector == pytest.approx(ENCODER.encode(["place of birth"])[0], abs=1e-3)


def test_embed_names_long_text_encodes_name_only(tmp_path, encoded):
    Graph.from_records([{"id": "a", "text": "Oslo. " + "It is old. " * 100}]).save(tmp_path / "graph")
    graphs = [Graph.open(tmp_path / "graph") for _ in range(2)]
    vectors = [GraphVectors.from_graph(graph, ENCODER).embed_names([0]) for graph in graphs]
    assert encoded == ["Oslo"]
    assert vectors[1] == pytest.approx(ENCODER.encode(["Oslo"]), abs=1e-3)


def test_embed_nodes_repeated_request_encodes_once(directory, encoded):
    assert (read_vectors(directory, [7, 3, 7]) == EXPECTED[[7, 3, 7]]).all()
    assert (read_vectors(directory, [3, 4]) == EXPECTED[[3, 4]]).all()
    assert encoded == [TEXTS[3], TEXTS[7], TEXTS[4]]
    with pytest.raises(GofaError, match="from 0 to 59"):
        read_vectors(directory, [-1])


@pytest.mark.parametrize("is_prepared", [False, True])
def test_embed_nodes_concurrent_threads_get_correct_vectors(graph, directory, encoded, is_prepared):
    graph = Graph.open(directory) if is_prepared else graph
    draws = np.random.default_rng(0).integers(60, size=(40, 5))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda draw: GraphVectors.from_graph(graph, ENCODER).embed_nodes(draw), draws))
    assert (np.stack(results) == EXPECTED[draws]).all()
    assert len(encoded) == len(np.unique(draws))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_embed_nodes_concurrent_processes_share_cache(directory):
    draws = np.random.default_rng(0).integers(60, size=(20, 5))
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert (np.stack(pool.starmap(read_vectors, [(directory, draw) for draw in draws])) == EXPECTED[draws]).all()
    (keys,) = directory.glob("search/*/texts.keys")
    assert len(np.fromfile(keys, "<u8")) == len(np.unique(draws))


@pytest.mark.parametrize("name", ["texts.vectors", "texts.keys", "vectors.json"])
@pytest.mark.parametrize("change", [lambda data: data[:-3], lambda data: data + b"\xff" * 7, lambda data: b""])
def test_embed_nodes_partial_files_give_correct_vectors(directory, name, change):
    read_vectors(directory, range(10))
    (path,) = directory.glob(f"search/*/{name}")
    path.write_bytes(change(path.read_bytes()))
    assert (read_vectors(directory, range(5, 20)) == EXPECTED[5:20]).all()
    assert (read_vectors(directory, range(60)) == EXPECTED).all()


def test_embed_nodes_deleted_cache_is_rebuilt(directory):
    graph = Graph.open(directory)
    vectors = GraphVectors.from_graph(graph, ENCODER)
    vectors.embed_nodes([1, 2])
    shutil.rmtree(directory / "search")
    assert (vectors.embed_nodes([1, 2, 3]) == EXPECTED[1:4]).all()


def test_embed_nodes_graph_prepared_again_encodes_only_changed_texts(directory, encoded):
    read_vectors(directory, range(60))
    texts = ["a new text", *TEXTS[:0:-1]]
    graph = Graph.from_records([{"id": index, "text": text} for index, text in enumerate(texts)], out=directory)
    encoded.clear()
    assert GraphVectors.from_graph(graph, ENCODER).has_node_vectors(np.arange(3)).tolist() == [False, True, True]
    assert (read_vectors(directory, range(60))[1:] == EXPECTED[:0:-1]).all()
    assert encoded == ["a new text"]


def test_embed_nodes_other_fingerprint_shares_no_vectors(directory):
    read_vectors(directory, [5])
    graph, other = Graph.open(directory), get_sentence_encoder(f"{TINY_ENCODER}@10")
    stored = [GraphVectors.from_graph(graph, encoder).has_node_vectors(np.array([5])) for encoder in (ENCODER, other)]
    assert stored == [True, False]


def test_embed_nodes_version_1_cache_is_migrated(graph, directory, encoded):
    key = hashlib.sha256(f"1 {graph.fingerprint} random:tiny".encode()).hexdigest()
    (previous := directory / "search" / f"vectors-{key[:16]}").mkdir(parents=True)
    np.array([7, 3], "<i4").tofile(previous / "nodes.indices")
    EXPECTED[[7, 3]].astype("<f2").tofile(previous / "nodes.vectors")
    assert (read_vectors(directory, [3, 4, 7]) == EXPECTED[[3, 4, 7]]).all() and encoded == [TEXTS[4]]
