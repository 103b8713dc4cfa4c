"""Memories as files, and finding them again."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from runs.core.entries import is_memory

MAX_RESULTS, RESULT_CHARACTERS = 10, 8_000
Sort = Literal["memory", "lesson", "curated", "log"]
_HEAD = re.compile(r"\A---\nsession: .*\n(?:(?:written|why): .*\n)*---\n")
_LOG = re.compile(r"memory/log-\d{4}-\d\d-\d\d\.md")
_WORD = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af]|\w+")
_STEM_LENGTH = 5
_FILLERS = frozenset(_WORD.findall("a an and are at be do for how i in is it my of on or the to was what when which"))


@dataclass(frozen=True)
class Memory:
    path: str
    text: str

    @property
    def id(self) -> str:
        return self.path.rpartition("/")[2].removesuffix(".md")

    @property
    def sort(self) -> Sort:
        return sort_of(self.path)


def sort_of(path: str) -> Sort:
    path = path.lower()
    if path == "memory.md" or path.startswith("memory/team-"):
        return "curated"
    return "log" if _LOG.fullmatch(path) else "lesson" if path.startswith("lessons/") else "memory"


def log_path(day: date) -> str:
    return f"memory/log-{day}.md"


def curated_path(team: str | None) -> str:
    return f"memory/team-{slug(team)}.md" if team else "MEMORY.md"


def slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower())[:6])[:40].strip("-") or "entry"


def as_file(text: str, session: str, day: date, why: str) -> str:
    reason = f"why: {' '.join(why.split())}\n" if why.strip() else ""
    return f"---\nsession: {session}\nwritten: {day}\n{reason}---\n{text.strip()}\n"


def is_remembered(content: str) -> bool:
    """It was written by an agent's `memory` calls, and not by a person."""
    return bool(_HEAD.match(content))


def memories_in(texts: Mapping[str, str]) -> list[Memory]:
    """Latest first, as far as their names tell."""
    paths = sorted(filter(is_memory, texts), reverse=True)
    return [Memory(path, _HEAD.sub("", texts[path]).strip()) for path in paths]


def recall(texts: Mapping[str, str], query: str) -> list[Memory]:
    """By id, or by the words that they share with the query, rare words counting most."""
    whole = memories_in(texts)
    if named := [memory for memory in whole if memory.id == query.strip().lower()]:
        return named
    parts = [part for memory in whole for part in items_of(memory)]
    stems, wanted = [set(_stems(part.text)) for part in parts], set(_stems(query))
    spread = Counter(stem for each in stems for stem in each & wanted)
    scores = [
        sum(math.log(1 + len(parts) / spread[s]) for s in each & wanted) / math.log(8 + len(each)) for each in stems
    ]
    ranked = sorted(zip(scores, parts, strict=True), key=lambda pair: -pair[0])
    found, room = list[Memory](), RESULT_CHARACTERS
    for _, part in [pair for pair in ranked if pair[0] or not wanted][:MAX_RESULTS]:
        found += [Memory(part.path, part.text[:room])] if room > 0 else []
        room -= len(part.text)
    return found


def items_of(memory: Memory) -> Iterator[Memory]:
    """A log or a curated memory is searched item by item."""
    pieces = re.split(r"\n\s*\n|\n(?=[-*] )", memory.text) if memory.sort in ("log", "curated") else [memory.text]
    return (Memory(memory.path, piece.strip()) for piece in pieces if piece.strip())


def _stems(text: str) -> Iterator[str]:
    return (word.removesuffix("s")[:_STEM_LENGTH] for word in _WORD.findall(text.casefold()) if word not in _FILLERS)
