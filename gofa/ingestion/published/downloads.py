"""Downloading raw files. A file gets its final name only once it is complete and its checksum is verified."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
import pooch
import requests

from gofa.errors import GofaError
from gofa.ingestion.published.raw_files import RawFile
from gofa.progress import show_progress

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16


def download_file(file: RawFile, directory: Path) -> None:
    *earlier, last = file.alternatives
    for alternative in earlier:
        with suppress(GofaError):
            return _download_alternative(alternative, directory)
    _download_alternative(last, directory)


def _download_alternative(file: RawFile, directory: Path) -> None:
    if huggingface_hub.is_offline_mode():
        raise GofaError("HF_HUB_OFFLINE is set")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        if file.repo is None:
            _download_url(file.path, directory / file.name, file.checksum)
        elif "*" in file.path:
            huggingface_hub.snapshot_download(
                file.repo, repo_type="dataset", allow_patterns=file.path, local_dir=directory
            )
        else:
            huggingface_hub.hf_hub_download(file.repo, file.path, repo_type="dataset", local_dir=directory)
    except Exception as error:  # The Hub client passes on the errors of whichever HTTP library its release uses.
        raise GofaError(f"{file.name} could not be downloaded: {' '.join(str(error).split())}") from error
    if not file.find(directory):
        raise GofaError(f"{file.name} could not be downloaded in full")


def _download_url(url: str, path: Path, checksum: str) -> None:
    """Download `url`, resuming a partial download if the server's file is unchanged.

    pooch's downloaders restart from the first byte, and these files have up to 175 GB.
    """
    partial, version = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "version"))
    headers = {"Accept-Encoding": "identity"}
    if partial.is_file() and partial.stat().st_size and version.is_file() and version.read_text():
        # Asking for the last byte again keeps the range valid when the file is already whole.
        headers |= {"Range": f"bytes={partial.stat().st_size - 1}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        start = partial.stat().st_size - 1 if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        length = response.headers.get("Content-Length")
        total = start + int(length) if length else None
        with partial.open("ab") as file, show_progress(f"Downloading {path.name}", total, "bytes", start) as progress:
            file.truncate(start)
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            for chunk in response.iter_content(_CHUNK_BYTES):
                progress.update(file.write(chunk))
    version.unlink()
    if checksum:
        algorithm, _, expected = checksum.partition(":")
        with show_progress(f"Checking {path.name}"):
            actual = pooch.file_hash(str(partial), algorithm)
        if actual != expected:
            unverified_path = partial.replace(path.with_name(f"{path.name}.unverified"))
            raise GofaError(
                f"its {algorithm} checksum is {actual}, not the published {expected}; it is kept as {unverified_path}"
            )
    partial.replace(path)
