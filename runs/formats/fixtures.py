"""Reading a battery's folders: fixtures, hidden files and solutions."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from runs.core import trees
from runs.core.trees import Entry, Tree
from runs.formats.staging import Staging

_ENV_FILE = re.compile(r"(?i)\.envrc|.*\.env|\.env[._-](?!(example|sample|template)$).*")


def read_folder(root: Path, staging: Staging, withheld: Collection[Path] = ()) -> Tree:
    """A folder's tree, without `withheld` paths, .env files, caches or virtual environments.

    Raises ValueError for a link that leaves the folder, or a folder past the size limits.
    """
    left_out = {path for path in withheld if path != root and path.is_relative_to(root)}
    # The history of a folder that holds hidden files holds them too.
    left_out |= {parent / ".git" for path in left_out for parent in path.parents}
    found: list[Path] = []
    size = 0
    for path in _walk(root, left_out):
        found.append(path)
        size += path.lstat().st_size
        depth = len(path.parts) - len(root.parts)
        if len(found) > trees.MAX_ENTRIES or size > trees.MAX_BYTES or depth > trees.MAX_DEPTH:
            raise ValueError(f"the folder is past the limit of {trees.SIZE_LIMITS}. Name a smaller one")
    return {path.relative_to(root).as_posix(): _entry(path, root, staging) for path in found}


def _walk(folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in left_out or path.name in trees.CACHE_FOLDERS:
            continue
        if path.is_dir() and not path.is_symlink():
            if not (path / "pyvenv.cfg").exists():
                yield path
                yield from _walk(path, left_out)
        elif (path.is_symlink() or path.is_file()) and not _ENV_FILE.fullmatch(path.name):
            yield path


def _entry(path: Path, root: Path, staging: Staging) -> Entry:
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root):
            raise ValueError(f'the link "{path.relative_to(root)}" leaves the folder. Replace it with a copy')
        text = os.readlink(path)
        return Entry("link", os.path.relpath(target, path.parent) if os.path.isabs(text) else text)
    return trees.FOLDER if path.is_dir() else staging.add_file(path)
