import json
import shutil
import tarfile
from pathlib import Path

import pytest


def extract_archive(name, directory):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """The outputs of release 0.1.0. The working directory holds a copy of the files that it wrote."""
    extract_archive("files.tar.gz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture(scope="session")
def directory_0_2_0(tmp_path_factory):
    extract_archive("files_0_2_0.tar.xz", directory := tmp_path_factory.mktemp("release"))
    return directory


@pytest.fixture
def expected_0_2_0(directory_0_2_0, tmp_path, monkeypatch):
    """Like `expected`, for release 0.2.0. The absolute paths of the fit plan point to the copy."""
    shutil.copytree(directory_0_2_0, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("expected.json").read_text())
    for path in map(Path("fitted").joinpath, ("fit.json", "run.json", "recipe.yaml")):
        path.write_text(path.read_text().replace(expected["directory"], str(tmp_path)))
    return expected
