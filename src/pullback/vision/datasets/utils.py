"""Fetching a dataset's files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from pullback.serialization.atomic import replacing

_TIMEOUT_SECONDS = 20
_LARGEST_DOWNLOAD = 1 << 30


def calculate_md5(fpath: str | Path) -> str:
    with open(fpath, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def check_integrity(fpath: str | Path, md5: str | None = None) -> bool:
    return os.path.isfile(fpath) and (md5 is None or md5 == calculate_md5(fpath))


def fetch(urls: Sequence[str], path: Path, md5: str) -> None:
    """Put the file at `path`, from the first URL that gives the right checksum. A failure leaves no part of it."""
    import http.client
    import urllib.request

    if check_integrity(path, md5):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = ""
    for url in urls:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, replacing(path) as file:
                digest = hashlib.md5(usedforsecurity=False)
                while file.tell() < _LARGEST_DOWNLOAD and (chunk := response.read(1 << 20)):
                    digest.update(chunk)
                    file.write(chunk)
                if digest.hexdigest() != md5:
                    raise ValueError(f"its MD5 checksum is {digest.hexdigest()}, not {md5}")
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures += f"\n  {url}: {error}"
    raise RuntimeError(
        f"Error downloading {path.name}:{failures}\nGet the file another way and put it in {path.parent}"
    )
