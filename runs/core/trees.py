"""Folders as immutable values: fixtures, workspaces and agent snapshots."""

import io
import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Literal, NamedTuple, Protocol

MAX_ENTRIES = 50_000
MAX_BYTES = 2**30
MAX_DEPTH = 64
SIZE_LIMITS = "50,000 files and folders, 1 GiB, or 64 levels"
CACHE_FOLDERS = frozenset({"__pycache__", ".pytest_cache"})


class Blob(NamedTuple):
    digest: str
    size: int


class Source(Protocol):
    """Bytes kept by their SHA-256."""

    def open(self, digest: str) -> IO[bytes]: ...


class Store(Source, Protocol):
    def put(self, content: IO[bytes]) -> Blob: ...


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Literal["file", "program", "link", "folder"]
    # A file's digest, or a link's target.
    content: str = ""
    size: int = 0
    # Kept for workspaces, where tools such as make go by it. Zero means the time of restoring.
    modified_ns: int = field(default=0, compare=False)

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "program")


FOLDER = Entry("folder")
Tree = Mapping[str, Entry]


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "changed", "deleted"]


def put_bytes(store: Store, content: bytes) -> str:
    return store.put(io.BytesIO(content)).digest


def read_text(store: Source, digest: str, limit: int = -1) -> str:
    """A stored file as text, whatever its line ends and with no BOM."""
    with io.TextIOWrapper(store.open(digest), encoding="utf-8-sig", errors="replace") as file:
        return file.read(limit)


def put_tree(store: Store, tree: Tree) -> str:
    rows = {path: [e.kind, e.content, e.size, *filter(None, [e.modified_ns])] for path, e in tree.items()}
    return put_bytes(store, json.dumps(rows, sort_keys=True).encode())


def read_tree(store: Source, digest: str | None) -> Tree:
    if not digest:
        return {}
    with store.open(digest) as file:
        return {path: Entry(*entry) for path, entry in json.load(file).items()}


def parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def overlay(lower: Tree, upper: Tree) -> Tree:
    """Lay one tree over another. A link or file in the way of the upper tree is replaced, never followed."""
    folders = {parent: FOLDER for path in upper for parent in parents(path)}
    merged = {**lower, **folders, **upper}
    return {
        path: entry for path, entry in merged.items() if all(merged.get(p, FOLDER) == FOLDER for p in parents(path))
    }


def resolve(tree: Tree, path: str) -> Entry | None:
    """The entry that a path names, following links only while they stay inside the tree."""
    pending, here, links = path.split("/"), "", 0
    while pending:
        here = posixpath.normpath(posixpath.join(here, pending.pop(0)))
        entry = FOLDER if here == "." else tree.get(here)
        if entry is None:
            return None
        if entry.kind == "link":
            links += 1
            if links > 40 or entry.content.startswith("/"):
                return None
            pending, here = entry.content.split("/") + pending, posixpath.dirname(here)
    return tree.get(here, FOLDER)


def changes(before: Tree, after: Tree) -> list[Change]:
    """Files and links that differ, by path."""
    old, new = ({path: entry for path, entry in tree.items() if entry != FOLDER} for tree in (before, after))
    return [
        Change(path, "added" if path not in old else "deleted" if path not in new else "changed")
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]


def shown_path(path: str) -> str:
    """Bytes that are not UTF-8 appear as escapes, so that two such names stay apart."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
