import gc
import gzip
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ["HF_HUB_OFFLINE"] = "1"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def pytest_collection_finish():
    """Keep the imported libraries out of garbage collections, each of which would take half a second."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or extension modules report leaks


@pytest.fixture(scope="session")
def real_data():
    """The folder of real graphs, which the repository does not hold."""
    folder = Path(os.environ.get("GOFA_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real graphs: set GOFA_TEST_DATA")
    return folder


@pytest.fixture
def gofa_command(capsys):
    """Run `gofa ARGUMENTS` in this process. Returns its standard output; a failure raises SystemExit."""
    from gofa.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            if stop.code:
                raise
        return capsys.readouterr().out

    return run


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or a list of objects as JSON Lines. A name that ends in .gz is gzipped."""

    def write_file(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write_file


@pytest.fixture
def texts_of():
    return lambda graph: dict(
        zip(graph.node_ids(range(graph.num_nodes)), graph.node_texts(range(graph.num_nodes)), strict=True)
    )


@pytest.fixture
def edges_of():
    """The edges that the model is shown, by id."""

    def shown(graph):
        ids = graph.node_ids(range(graph.num_nodes))
        return {
            (ids[source], ids[target], text)
            for source, target, text in graph.get_subgraph(range(graph.num_nodes)).edges
        }

    return shown
