"""The files that a data set is published as, and finding them in a directory."""

import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

from gofa.errors import GofaError
from gofa.ingestion.readers.text_files import get_extension, is_gzipped, open_file
from gofa.progress import show_progress

AUTHORS_REPO = "WFRaain/TAG_datasets"
_NEEDS_SEEKING = (".pt", ".npy", ".zip")


@dataclass(frozen=True)
class RawFile:
    """`path` is a URL, a path in the Hub data set `repo`, or a path in `archive`. With a * it names shards.

    `substitute` says what replaces the file if a directory that the user names lacks it. `checksum` is
    `ALGORITHM:DIGEST`, where the publisher gives one. `other_path` is a second name that the file is published under.
    """

    path: str
    repo: str | None = None
    archive: "RawFile | None" = None
    substitute: str = ""
    checksum: str = ""
    other_path: str = ""

    @property
    def alternatives(self) -> list["RawFile"]:
        return [replace(self, path=path, other_path="") for path in (self.path, self.other_path) if path]

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def download(self) -> "RawFile":
        return replace(self.archive or self, substitute="")

    @property
    def address(self) -> str:
        return f"https://huggingface.co/datasets/{self.repo}/blob/main/{self.path}" if self.repo else self.path

    def get_member(self, path: str) -> "RawFile":
        return RawFile(path, archive=self)

    def find(self, directory: Path) -> list[Path]:
        """Return the file, all its shards or its archive, else []. It may be gzipped or lack leading directories."""
        if self.other_path:
            return next(filter(None, (file.find(directory) for file in self.alternatives)), [])
        parts = PurePosixPath(self.path).parts if self.repo or self.archive else (self.name,)
        for start in range(len(parts)):
            plain = "/".join(parts[start:]).removesuffix(".gz")
            for pattern in (plain, f"{plain}.gz"):
                if matches := sorted(path for path in directory.glob(pattern) if path.is_file()):
                    total = re.search(r"-of-(\d+)", matches[0].name)
                    return [] if total and int(total[1]) != len(matches) else matches
        return self.archive.find(directory) if self.archive else []

    def unpack(self, path: Path, temporary: Path) -> Path:
        """Return a seekable file for a result of `find`, extracting only this member of an archive into `temporary`."""
        if is_gzipped(path) and get_extension(path) in _NEEDS_SEEKING:
            with open_file(path, None) as file:
                path = _copy_stream(file, temporary / path.stem)
        if path.suffix != ".zip":
            return path
        try:
            with zipfile.ZipFile(path) as archive, archive.open(self.path) as file:
                return _copy_stream(file, temporary / self.name, archive.getinfo(self.path).file_size)
        except KeyError:
            raise GofaError(f"{path} does not hold {self.path}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise GofaError(f"{path} is not a whole zip file: {error}") from error


def make_hub_file(path: str, substitute: str = "") -> RawFile:
    return RawFile(path, AUTHORS_REPO, substitute=substitute)


def _copy_stream(source: IO[bytes], path: Path, size: int | None = None) -> Path:
    with path.open("wb") as file, show_progress(f"Unpacking {path.name}", size, "bytes") as meter:
        while chunk := source.read(1 << 20):
            meter.update(file.write(chunk))
    return path
