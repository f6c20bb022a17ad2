"""Fetching a WILDS dataset so that a failure is an error, and no file of the user's is replaced or deleted.

WILDS alone prints a failure and goes on, takes a broken archive for a whole one the next time, unpacks over whatever
its folder holds, and deletes an archive that the user put there.

Here a download is unpacked only into an empty folder, and an `archive.tar.gz` of the user's is used and kept.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.extras import require

ARCHIVE = "archive.tar.gz"


@contextlib.contextmanager
def careful_downloads() -> Iterator[None]:
    """Within this context, WILDS's datasets download into a scratch folder and raise `UserError` on failure."""
    base = require("wilds.datasets.wilds_dataset", "wilds", "A WILDS dataset").WILDSDataset
    usual = base.download_dataset

    def download_dataset(source: Any, data_dir: str, download_flag: bool) -> None:
        release = source.versions_dict[source.version]
        if download_flag and release["download_url"]:
            _fetch(source.dataset_name, release["download_url"], release["compressed_size"], Path(data_dir))
        else:
            usual(source, data_dir, download_flag)  # which says what is missing

    with mock.patch.object(base, "download_dataset", download_dataset):
        yield


def _fetch(name: str, url: str, size: int | None, folder: Path) -> None:
    """The files come into `folder` once all are unpacked. An archive that is there already is used, and kept."""
    tools, archive = require("wilds.datasets.download_utils", "wilds", "--download"), folder / ARCHIVE
    folder.mkdir(parents=True, exist_ok=True)
    if others := sorted(path.name for path in folder.glob("[!.]*") if path != archive):
        raise UserError(
            f"{folder} lacks WILDS's RELEASE file, and a download could replace what it holds: {listing(others, 3)}. "
            "Move those away, or choose another --root_dir."
        )
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        try:
            if archive.exists():
                tools.extract_archive(str(archive), scratch)
            else:
                tools.download_and_extract_archive(url, scratch, filename=ARCHIVE, remove_finished=True, size=size)
        except Exception as error:  # those of urllib, http, gzip and tarfile share no class
            if archive.exists():
                raise UserError(f"{archive} cannot be unpacked: {error}. Move it away to download it again.") from None
            raise UserError(
                f"The download of {name} failed: {error}. Try again later, or fetch {url} yourself, save it as "
                f"{archive} and repeat this command."
            ) from None
        # WILDS takes a folder with a RELEASE file for complete, so that goes last.
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name.startswith("RELEASE")):
            if not os.path.lexists(folder / path.name):
                path.rename(folder / path.name)
