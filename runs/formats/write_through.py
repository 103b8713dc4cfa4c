"""Changing the tracked files of an agent's folder from one snapshot to another."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from runs.core.merge import content_of
from runs.core.trees import Source, Tree, changes
from runs.formats.agent_folder import leads_astray

# A hidden name is never tracked. It is always the same, so that the next write clears what a killed one left.
_PARTIAL = ".tackroom-partial"


class WriteFailed(Exception):
    """The files that had been written were put back."""


def write_through(folder: Path, source: Source, before: Tree, after: Tree) -> None:
    """Each file is replaced in one step. Calling it again finishes a write that was cut off."""
    folder = folder.resolve()
    # Deletions go first, since a new name may differ from an old one only in letter case.
    paths = sorted((change.path for change in changes(before, after)), key=lambda path: path in after)
    try:
        for path in paths:
            if not _move(folder, path, source, before, after):
                raise WriteFailed(f"{folder / path} was edited meanwhile.")
    except (OSError, WriteFailed) as error:
        for each in reversed(paths):
            with suppress(OSError):
                _move(folder, each, source, after, before)
        cause = f"{folder / path} cannot be written: {error.strerror}." if isinstance(error, OSError) else str(error)
        raise WriteFailed(cause) from None


def _move(folder: Path, path: str, source: Source, before: Tree, after: Tree) -> bool:
    """False, and nothing is touched, if the file holds neither side's content."""
    old, new = (tree[path].content if path in tree else None for tree in (before, after))
    place, target = folder / path, Path(os.path.realpath(folder / path))
    if leads_astray(folder, path):
        return False
    partial = target.with_name(_PARTIAL)
    try:
        if _digest(target) == new:
            return True
        if (data := content_of(source, after, path)) is not None:
            _prepare(partial, data, like=target)
        # Looked at last, to leave a person's editor as little time as can be.
        if _digest(target) != old:
            return False
        place.unlink() if data is None else partial.replace(target)
        _sync(target.parent)
    finally:
        with suppress(OSError):
            partial.unlink()
    if data is None and path.count("/") == 2:
        with suppress(OSError):
            place.parent.rmdir()
    return True


def _prepare(partial: Path, data: bytes, like: Path) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    with partial.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if like.exists():
        shutil.copymode(like, partial)


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
