"""Masking secrets in bytes that leave a sandbox, where one may lie across two chunks."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

from runs.core.text import MASK, mask
from runs.core.trees import Entry, Tree, overlay

CHUNK_BYTES = 2**20


class Masker:
    def __init__(self, secrets: Iterable[str], keeps_length: bool = False) -> None:
        self._secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self._keeps_length = keeps_length
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Holds back an end in which a secret may have begun."""
        return self._pass(self._held + data, len(self._secrets[0]) - 1) if self._secrets else data

    def flush(self) -> bytes:
        return self._pass(self._held, 0)

    def _pass(self, data: bytes, unsure_bytes: int) -> bytes:
        pieces, done, end = [], 0, max(0, len(data) - unsure_bytes)
        if present := [re.escape(secret) for secret in self._secrets if secret in data]:
            for found in re.finditer(b"|".join(present), data):
                if found.start() < end:
                    pieces += [data[done : found.start()], self._stand_in(len(found[0]))]
                    done = found.end()
        self._held = data[max(done, end) :]
        return b"".join([*pieces, data[done:end]])

    def _stand_in(self, size: int) -> bytes:
        return MASK.encode().ljust(size, b"*")[:size] if self._keeps_length else MASK.encode()


class _MaskedFile(io.RawIOBase):
    def __init__(self, file: IO[bytes], secrets: Sequence[str]) -> None:
        first = file.read(CHUNK_BYTES)
        # A binary file, such as a database, would break if its bytes moved.
        self._file, self._masker = file, Masker(secrets, keeps_length=b"\0" in first)
        self._ready, self._has_ended = io.BytesIO(self._masker.feed(first)), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._ready.readinto(buffer)) and not self._has_ended:
            chunk = self._file.read(CHUNK_BYTES)
            self._ready = io.BytesIO(self._masker.feed(chunk) if chunk else self._masker.flush())
            self._has_ended = not chunk
        return size


def masked_file(file: IO[bytes], secrets: Sequence[str]) -> IO[bytes]:
    return io.BufferedReader(_MaskedFile(file, secrets)) if secrets else file


def masked_names(tree: Tree, secrets: Sequence[str]) -> Tree:
    """In paths and links' targets. An entry replaces what an earlier session left under its masked name."""
    if not secrets:
        return tree
    same, renamed = dict[str, Entry](), dict[str, Entry]()
    for path, entry in tree.items():
        name = mask(path, secrets)
        (same if name == path else renamed)[name] = (
            Entry("link", mask(entry.content, secrets)) if entry.kind == "link" else entry
        )
    return overlay(same, renamed) if renamed else same
