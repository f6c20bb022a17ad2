"""Finding a dataset's files under `--root_dir`, and fetching those that are missing."""

import gzip
import hashlib
import io
import os
import sys
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from shiftzoo.core.errors import UserError, warn
from shiftzoo.data.settings import DataSettings

TIMEOUT_SECONDS = 60
N_RETRIES = 2


@dataclass(frozen=True)
class Source:
    """A published file, which belongs at `<root_dir>/<folder>/<name>`."""

    folder: str
    name: str
    url: str
    """The file itself, or a zip archive that holds it."""
    sha256: str
    """Of the contents: for a .gz file, after unzipping, because mirrors compress them differently."""

    def matches(self, stored: bytes) -> bool:
        """Whether these bytes have the published hash."""
        try:
            contents = gzip.decompress(stored) if self.name.endswith(".gz") else stored
        except (OSError, EOFError, zlib.error):
            return False
        return hashlib.sha256(contents).hexdigest() == self.sha256

    def by_hand(self, path: Path) -> str:
        """The words of a message that say how to get the file to `path` without `--download`."""
        if self.url.endswith(".zip"):
            return f"fetch {self.url} yourself and unpack {self.name} from it to {path}"
        return f"fetch {self.url} yourself and save it as {path}"


def locate(source: Source, config: DataSettings) -> Path:
    """The file's path under `--root_dir`, fetched first if it is missing and `--download` is set."""
    path = Path(config.root_dir) / source.folder / source.name
    if config.download and not os.path.lexists(path):
        _download(source, path)
    if path.is_file():
        if not source.matches(path.read_bytes()):
            warn(
                f"{path} differs from the published file, so results may too. "
                "To fetch that, move this one away and pass --download."
            )
    elif os.path.lexists(path):
        raise UserError(f"{path} is a folder or a broken link, not the dataset's file. Mend it, or move it away.")
    else:
        raise UserError(
            f"{path} is missing. Pass --download, or point --root_dir at the folder that holds {source.folder}/, "
            f"or {source.by_hand(path)}."
        )
    return path


def _download(source: Source, path: Path) -> None:
    """The file appears under its name only once it is whole and its hash is right, and never replaces another."""
    import pooch

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as scratch:
            urls = {source.name: source.url}
            fetcher = pooch.create(scratch, "", registry={source.name: None}, urls=urls, retry_if_failed=N_RETRIES)
            downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
            received = Path(fetcher.fetch(source.name, downloader=downloader)).read_bytes()
            contents = _member(received, source.name) if source.url.endswith(".zip") else received
            if source.matches(contents):
                whole = Path(scratch, "whole")
                whole.write_bytes(contents)
                if not os.path.lexists(path):  # one may have come meanwhile
                    whole.rename(path)
                return
        is_page = received.lstrip()[:20].lower().startswith((b"<!doctype html", b"<html"))
        cause = "the server sent a web page, not the file" if is_page else "what arrived is incomplete or altered"
    except OSError as error:
        cause = str(error)
    raise UserError(f"Could not download {source.name}: {cause}. Try again later, or {source.by_hand(path)}.")


def _member(archive: bytes, name: str) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            return members.read({Path(member).name: member for member in members.namelist()}[name])
    except (zipfile.BadZipFile, KeyError, zlib.error):
        return b""
