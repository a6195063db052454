import pytest

from tests import miniatures


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GOFA_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def miniature(data_directory):
    """Write one miniature where it would be downloaded to. A file that `changes` maps to None is left out."""

    def write(name, changes=()):
        files = miniatures.GENERATORS[name]() | dict(changes)
        return miniatures.write_files(
            data_directory / name, {path: data for path, data in files.items() if data is not None}
        )

    return write
