"""Reading bytes whose stated lengths cannot be trusted."""

from __future__ import annotations

import os
import pickle
from typing import IO

import numpy as np

from pullback._core.memory import Array

_CHUNK = 1 << 18  # stays in the cache between being read, summed and copied


class CorruptFileError(pickle.UnpicklingError, RuntimeError, EOFError):
    """The file is damaged or past a limit. PyTorch raises one of these three bases, depending on where it notices."""


class Source:
    """The rest of a seekable file. A read past its end fails before any memory is set aside for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.start, self.consumed = file, file.tell(), 0
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self.start
        file.seek(self.start)

    def read(self, count: int) -> bytes:
        if not 0 <= count <= self.size - self.consumed:
            raise CorruptFileError(f"it is cut short: {count} bytes are due at offset {self.consumed} of {self.size}")
        self.consumed += count
        return self.file.read(count)

    def readline(self) -> bytes:
        line = self.file.readline()
        self.consumed += len(line)
        return line


def fill(array: Array, file: IO[bytes] | Source) -> None:
    """Read the bytes of a flat array."""
    unfilled = array.view(np.uint8).data
    while unfilled:
        chunk = file.read(min(_CHUNK, len(unfilled)))
        if not chunk:
            raise CorruptFileError(f"it is cut short: a storage lacks {len(unfilled)} of its {array.nbytes} bytes")
        unfilled[: len(chunk)] = chunk
        unfilled = unfilled[len(chunk) :]
