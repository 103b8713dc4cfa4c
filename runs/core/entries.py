"""The files that make up an agent, and which kind of entry each is."""

import re
from collections.abc import Iterable
from typing import Literal

Kind = Literal["soul", "directive", "settings", "note", "memory", "lesson", "skill", "subagent"]

MAX_FILES = 5_000
MAX_FILE_BYTES = 2**20
MAX_NAME_BYTES = 200
SETTINGS_FILE = "agent.toml"
LAYOUT = (
    "agent.toml, SOUL.md, STANDING.md, HEARTBEAT.md, MEMORY.md, NAME.md under notes/, memory/, lessons/ or subagents/, "
    "and SKILL.md or NAME.py under skills/NAME/"
)
_NAME = r"[^/.][^/]*"
_KINDS: dict[Kind, re.Pattern[str]] = {
    "soul": re.compile(r"soul\.md"),
    "directive": re.compile(r"(standing|heartbeat)\.md"),
    "settings": re.compile(r"agent\.toml"),
    "note": re.compile(rf"notes/{_NAME}\.md"),
    "memory": re.compile(rf"memory(/{_NAME})?\.md"),
    "lesson": re.compile(rf"lessons/{_NAME}\.md"),
    "skill": re.compile(rf"skills/{_NAME}/(skill\.md|\w+\.py)"),
    "subagent": re.compile(rf"subagents/{_NAME}\.md"),
}
_FOLDERS = re.compile(rf"notes|memory|lessons|subagents|skills(/{_NAME})?")


def kind_of(path: str) -> Kind | None:
    """None for a file that is not tracked."""
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(path.lower())), None)


def kinds_of(paths: Iterable[str]) -> list[Kind]:
    found = set(map(kind_of, paths))
    return [kind for kind in _KINDS if kind in found]


def holds_entries(folder: str) -> bool:
    return bool(_FOLDERS.fullmatch(folder.lower()))


def is_memory(path: str) -> bool:
    """Memories and lessons change all the time, so they hash apart from the files that make up the harness."""
    return kind_of(path) in ("memory", "lesson")


def spelled_as_in(paths: Iterable[str], path: str) -> str:
    """An edit to soul.md is an edit to the SOUL.md that is there, and one under notes/ goes to Notes/."""
    known = {
        "/".join(parts[:end]).lower(): "/".join(parts[:end])
        for parts in (p.split("/") for p in paths)
        for end in (1, 2, 3)
    }
    spelled = ""
    for part in path.split("/"):
        spelled = f"{spelled}/{part}" if spelled else part
        spelled = known.get(spelled.lower(), spelled)
    return spelled


def skill_module(path: str) -> str:
    """What the kernel imports a skill's Python file as."""
    _, skill, file = path.split("/")
    package = "skills." + re.sub(r"\W", "_", skill.lower())
    return package if file.lower() == "__init__.py" else f"{package}.{file[:-3].lower()}"
