"""Reading an agent's folder. Only allow-listed files are opened, so a .env beside them is never read."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runs.core.agents import SETTINGS_FILE, AgentSettings, AgentState
from runs.core.errors import BadInput
from runs.core.trees import Store, Tree, read_text
from runs.formats.staging import Staging
from runs.formats.toml import parse_toml, read_text_file, validate

MAX_FILES = 5_000
MAX_FILE_BYTES = 2**20
_TRACKED = re.compile(
    r"agent\.toml|(soul|heartbeat|standing|memory)\.md|(notes|memory|lessons|subagents)/[^/.][^/]*\.md"
    r"|skills/[^/.][^/]*/skill\.md"
)
_ENTERED = re.compile(r"notes|memory|lessons|subagents|skills(/[^/.][^/]*)?")


@dataclass(frozen=True)
class AgentSource:
    folder: Path
    tree: Tree
    settings: AgentSettings
    files: Staging


def read_agent_folder(folder: Path) -> AgentSource:
    if not os.path.isdir(folder):
        raise BadInput(f"{folder}: there is no such folder. Name the folder that holds the agent's SOUL.md.")
    folder = folder.resolve()
    staging, tree, seen = Staging(), {}, dict[str, str]()
    settings = AgentSettings()
    for name, path in _tracked_files(folder, folder):
        if seen.setdefault(name.lower(), name) != name:
            raise BadInput(f'{folder}: "{name}" and "{seen[name.lower()]}" differ only in letter case. Keep one.')
        if len(seen) > MAX_FILES:
            raise BadInput(f"{folder}: an agent may have at most {MAX_FILES:,} files.")
        text = read_text_file(path, MAX_FILE_BYTES)
        if name.lower() == SETTINGS_FILE:
            settings = validate(AgentSettings, parse_toml(text, path), path)
        tree[name] = replace(staging.add_file(path), kind="file")
    return AgentSource(folder, tree, settings, staging)


def load_state(store: Store, tree: Tree, settings: AgentSettings) -> AgentState:
    return AgentState(settings, {path.lower(): read_text(store, entry.content) for path, entry in tree.items()})


def _tracked_files(root: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise BadInput(f"{folder}: cannot be read: {error.strerror}.") from None
    for path in children:
        name = path.relative_to(root).as_posix()
        is_folder = path.is_dir()
        if not (_ENTERED if is_folder else _TRACKED).fullmatch(name.lower()):
            continue
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root) or (target != path and target.name.startswith(".")):
            raise BadInput(f"{path}: this link leaves the agent's files. Replace it with a copy.")
        yield from _tracked_files(root, path) if is_folder else [(name, path)]
