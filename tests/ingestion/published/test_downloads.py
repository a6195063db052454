"""Downloads, from a loopback server and a mock of the Hub's client."""

import hashlib
import json
import re
import threading
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.ingestion.published import downloads
from gofa.ingestion.published.raw_files import RawFile
from tests import miniatures


@pytest.fixture
def host(monkeypatch):
    """Every download is served from `host.files`, by file name. `host.cut` breaks off the next HTTP answer."""
    host = SimpleNamespace(files={}, requests=[], cut=None, version='"1"')

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, start = self.path.rpartition("/")[2], 0
            if self.headers["Range"] and self.headers["If-Range"] == host.version:
                start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            host.requests.append((name, start))
            if name not in host.files:
                return self.send_error(404)
            content = host.files[name]
            body = (content if isinstance(content, bytes) else content.encode())[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", host.version)
            self.end_headers()
            cut, host.cut = host.cut, None
            self.wfile.write(body[:cut])

    def from_hub(repo, filename=None, *, repo_type, local_dir, allow_patterns=None):
        host.requests.append((repo, repo_type, filename or allow_patterns))
        directory, _, pattern = (filename or allow_patterns).rpartition("/")
        files = {name: content for name, content in host.files.items() if fnmatch(name, pattern)}
        if not files:
            raise ConnectionError("no answer")
        miniatures.write_files(local_dir / directory, files)

    with HTTPServer(("127.0.0.1", 0), Handler) as server, requests.Session() as session:
        session.trust_env = False

        def get(url, **options):
            return session.get(f"http://127.0.0.1:{server.server_port}/{url.rpartition('/')[2]}", **options)

        client = SimpleNamespace(is_offline_mode=lambda: False, hf_hub_download=from_hub, snapshot_download=from_hub)
        monkeypatch.setattr(downloads, "huggingface_hub", client)
        monkeypatch.setattr(downloads, "requests", SimpleNamespace(get=get))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield host
        server.shutdown()


def test_load_twice_downloads_once(host):
    host.files = miniatures.generate_arxiv()
    assert Graph.load("arxiv").fingerprint == Graph.load("arxiv").fingerprint
    assert host.requests == [
        ("titleabs.tsv", 0),
        ("WFRaain/TAG_datasets", "dataset", "arxiv/arxiv.json"),
        ("arxiv.zip", 0),
    ]


def test_mag240m_labels_are_downloaded_before_archives(host):
    host.files = miniatures.generate_mag240m()
    labels = json.loads(host.files.pop("mag240m.json"))
    with pytest.raises(GofaError, match=r"mag240m_class_description\.csv could not be downloaded"):
        Graph.load("mag240m")
    assert [request[-1] for request in host.requests] == [
        "mag240m/mag240m.json",
        "mag240m/mag240m_class_description.csv",
    ]
    rows = "".join(f"{label['name']},{label['description']}\n" for label in labels)
    host.files["mag240m_class_description.csv"] = f"name,description\n{rows}"
    with pytest.raises(GofaError, match=r"md5 checksum is .* it is kept as") as error:
        Graph.load("mag240m")
    unverified_path = Path(re.search(r"kept as (\S+unverified)", str(error.value))[1])
    unverified_path.rename(unverified_path.with_suffix(""))
    assert Graph.load("mag240m").label_names == [label["name"] for label in labels]


def test_download_file_matching_checksum_is_accepted(host, tmp_path):
    host.files = {"small.bin": b"abc"}
    file = RawFile("http://127.0.0.1/small.bin", checksum=f"sha256:{hashlib.sha256(b'abc').hexdigest()}")
    downloads.download_file(file, tmp_path)
    assert file.find(tmp_path) == [tmp_path / "small.bin"]


def test_load_incomplete_shards_raises(host):
    host.files = miniatures.generate_ultrachat200k()
    last = host.files.popitem()
    with pytest.raises(GofaError, match="could not be downloaded in full"):
        Graph.load("ultrachat200k")
    host.files.update([last])
    assert Graph.load("ultrachat200k").num_parts == 40
    assert set(host.requests) == {("HuggingFaceH4/ultrachat_200k", "dataset", "data/train_sft-*.parquet")}


def test_load_failed_download_uses_no_substitute(host):
    host.files = miniatures.generate_wn18rr()
    del host.files["wn18rr.json"]
    with pytest.raises(GofaError, match=r"wn18rr\.json could not be downloaded: no answer.*Save"):
        Graph.load("wn18rr")
    with pytest.raises(GofaError, match=r"titleabs\.tsv could not be downloaded: 404"):
        Graph.load("arxiv")


@pytest.mark.parametrize("has_changed", [False, True])
def test_download_file_interrupted_resumes_if_unchanged(host, tmp_path, has_changed):
    file, directory = RawFile("http://127.0.0.1/large.bin"), tmp_path / "downloads"
    host.files, host.cut = {"large.bin": bytes(range(251)) * 1000}, 200_000
    with pytest.raises(GofaError, match="could not be downloaded"):
        downloads.download_file(file, directory)
    assert not file.find(directory)
    if has_changed:
        host.files, host.version = {"large.bin": b"new"}, '"2"'
    downloads.download_file(file, directory)
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == host.files
    assert (host.requests[1][1] == 0) == has_changed
