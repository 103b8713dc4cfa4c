"""Reading a battery's folders: fixtures, hidden files and solutions."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from runs.core import trees
from runs.core.text import last_line
from runs.core.trees import Entry, Tree, read_text
from runs.formats.staging import Staging

_ENV_FILE = re.compile(r"\.envrc|.*\.env|\.env[._-].*", re.IGNORECASE)
_GIT_CREDENTIALS = re.compile(rb"https?://([^/@\s]+:[^/@\s]+|[^/@\s]{20,})@|extraheader", re.IGNORECASE)
_HOLDS_NO_SECRETS = re.compile(r"(?<![a-z])(example|sample|template|test|testing)s?(?![a-z])", re.IGNORECASE)


def read_fixture(root: Path, staging: Staging, withheld: Collection[Path] = ()) -> Tree:
    """A folder for an agent: without .env files or `withheld` paths, or a git history that holds them.

    What a person might not expect to be left out is added to `staging.notes`.
    """
    left_out = {path for path in withheld if path != root and path.is_relative_to(root)}
    found = _listed(root, left_out)
    secrets = {path for path in found if not path.is_dir() and (_is_env_file(path.name) or _signs_in_to_git(path))}
    histories = {parent / ".git" for path in left_out for parent in path.parents} & set(found)
    histories |= {git for git in found if git.name == ".git" and _has_held_an_env_file(git)}
    staging.notes += [f"{path} is left out of the workspace, since it may hold secrets." for path in sorted(secrets)]
    staging.notes += [
        f"{git} is left out of the workspace, since its history could show the gates, a solution or a secret."
        for git in sorted(histories)
    ]
    return _tree(root, [p for p in found if p not in secrets and histories.isdisjoint([p, *p.parents])], staging)


def read_overlay(root: Path, staging: Staging) -> Tree:
    """Hidden files or a solution. A script can be run even if the system that saved it has no execute bit."""
    tree = dict(_tree(root, _listed(root, ()), staging))
    for path, entry in tree.items():
        if entry.kind == "file" and read_text(staging, entry.content, 2) == "#!":
            tree[path] = replace(entry, kind="program")
    return tree


def _is_env_file(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name)) and not _HOLDS_NO_SECRETS.search(name)


def _signs_in_to_git(path: Path) -> bool:
    """A repository works without its config, where CI systems and some people keep a token."""
    return path.name == "config" and ".git" in path.parts and bool(_GIT_CREDENTIALS.search(path.read_bytes()))


def _has_held_an_env_file(git: Path) -> bool:
    """Staged now, or in any commit that a branch, a tag, a stash or the reflog reaches."""
    if not (git / "objects").is_dir():
        return False
    if not shutil.which("git"):
        raise ValueError(f"git is needed to check {git} for .env files. Install it, or name a folder with no .git")
    # A repository's own settings could otherwise name programs for these commands to run.
    command = ["git", f"--git-dir={git}", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false"]
    history = ["log", "--all", "--reflog", "--root", "-m", "--no-renames", "--name-only", "--format=", "-z"]
    answers = [
        subprocess.run([*command, *each], capture_output=True, cwd=git) for each in (["ls-files", "-z"], history)
    ]
    if problem := next((answer.stderr for answer in answers if answer.returncode), None):
        raise ValueError(f"git cannot check {git} for .env files: {last_line(os.fsdecode(problem))}")
    paths = {path for answer in answers for path in answer.stdout.split(b"\0")}
    return any(_is_env_file(os.fsdecode(path.rpartition(b"/")[2]).strip()) for path in paths)


def _listed(root: Path, left_out: Collection[Path]) -> list[Path]:
    """Without caches and virtual environments. Raises ValueError past the size limits, before any file is read."""
    found: list[Path] = []
    size = 0
    for path in _walk(root, left_out):
        found.append(path)
        size += path.lstat().st_size
        depth = len(path.parts) - len(root.parts)
        if len(found) > trees.MAX_ENTRIES or size > trees.MAX_BYTES or depth > trees.MAX_DEPTH:
            raise ValueError(f"the folder is past the limit of {trees.SIZE_LIMITS}. Name a smaller one")
    return found


def _walk(folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in left_out or path.name in trees.CACHE_FOLDERS:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield path
            yield from _walk(path, left_out)


def _tree(root: Path, paths: list[Path], staging: Staging) -> Tree:
    return {path.relative_to(root).as_posix(): _entry(path, root, staging) for path in paths}


def _entry(path: Path, root: Path, staging: Staging) -> Entry:
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root):
            raise ValueError(f'the link "{path.relative_to(root)}" leaves the folder. Replace it with a copy')
        text = os.readlink(path)
        text = os.path.relpath(target, path.parent) if os.path.isabs(text) else text
        return Entry("link", text.replace(os.sep, "/"))
    return trees.FOLDER if path.is_dir() else staging.add_file(path)
