"""Carrying a change over to files that have moved on, line by line and byte for byte."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from runs.core.diffs import MAX_LINES
from runs.core.trees import Entry, Source, Store, Tree, changes, put_bytes

# The new content of each file that changes, or None for one that is deleted.
Edits = Mapping[str, bytes | None]


@dataclass(frozen=True)
class Rebased:
    edits: Edits
    # Files in which both sides changed the same lines.
    conflicts: list[str]

    @property
    def is_empty(self) -> bool:
        return not (self.edits or self.conflicts)


class _Hunk(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def content_of(source: Source, tree: Tree, path: str) -> bytes | None:
    if path not in tree:
        return None
    with source.open(tree[path].content) as file:
        return file.read()


def edits_between(source: Source, before: Tree, after: Tree) -> Edits:
    return {change.path: content_of(source, after, change.path) for change in changes(before, after)}


def edited(store: Store, tree: Tree, edits: Edits) -> Tree:
    written = {
        path: Entry("file", put_bytes(store, data), len(data)) for path, data in edits.items() if data is not None
    }
    return {path: entry for path, entry in tree.items() if path not in edits} | written


def fingerprint(tree: Tree, edits: Edits) -> str:
    """Equal only for the same diff: the same files, from the same content to the same content."""
    sides = [(path, path in tree and tree[path].content, data) for path, data in sorted(edits.items())]
    return hashlib.sha256(ascii(sides).encode()).hexdigest()


def rebase(source: Source, before: Tree, after: Tree, onto: Tree) -> Rebased:
    """The change from `before` to `after`, as edits to `onto`. To undo a change, swap the first two."""
    edits: dict[str, bytes | None] = {}
    conflicts = []
    moved = [change.path for change in changes(before, after)]
    others = {path.lower() for path in onto if path not in moved}
    for path in moved:
        old, new, current = (content_of(source, tree, path) for tree in (before, after, onto))
        if path.lower() in others:
            conflicts.append(path)
        elif current == old:
            edits[path] = new
        elif current == new:
            continue
        elif old is None or new is None or current is None or (merged := merge_lines(old, new, current)) is None:
            conflicts.append(path)
        elif merged != current:
            edits[path] = merged
    return Rebased(edits, conflicts)


def merge_lines(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """None if the two changed the same lines, or added different ones at the same place."""
    old, *sides = (text.splitlines(keepends=True) for text in (base, one, other))
    first, second = (_hunks(old, side) for side in sides)
    hunks = sorted(first | second)
    if any(b.start < a.end or a.start == a.end == b.start == b.end for a, b in pairwise(hunks)):
        return None
    merged, position = [], 0
    for hunk in hunks:
        merged += [*old[position : hunk.start], *hunk.lines]
        position = hunk.end
    merged += old[position:]
    # One side may have taken away the last line's end while the other added lines after it.
    return b"".join(merged) if all(line.endswith((b"\n", b"\r")) for line in merged[:-1]) else None


def _hunks(old: list[bytes], new: list[bytes]) -> set[_Hunk]:
    start = next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    ends = zip(reversed(old[start:]), reversed(new[start:]), strict=False)
    tail = next((index for index, (a, b) in enumerate(ends) if a != b), min(len(old), len(new)) - start)
    old, new = old[start : len(old) - tail], new[start : len(new) - tail]
    if min(len(old), len(new)) > MAX_LINES:
        return {_Hunk(start, start + len(old), tuple(new))}
    codes = SequenceMatcher(None, old, new).get_opcodes()
    return {_Hunk(start + a, start + b, tuple(new[c:d])) for tag, a, b, c, d in codes if tag != "equal"}


def in_style_of(text: str, existing: bytes | None) -> bytes:
    """Text from a model or a form takes the file's own line ends and BOM, so that its other lines stay as they were."""
    existing, data = existing or b"", text.removeprefix("\ufeff").replace("\r\n", "\n").encode()
    bom = "\ufeff".encode()
    return bom * existing.startswith(bom) + (data.replace(b"\n", b"\r\n") if b"\r\n" in existing else data)


def as_text(data: bytes | None) -> str:
    return (data or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
