"""Moving workspaces between the store and the disk. No link is ever followed."""

import os
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import BinaryIO

from runs.core import trees
from runs.core.trees import Entry, Store, Tree
from workers.sandbox.masking import masked_file, masked_names


class WorkspaceTooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"The workspace is past the limit of {trees.SIZE_LIMITS}.")


def restore(store: Store, tree: Tree, folder: Path) -> None:
    """Make `folder` hold exactly this tree."""
    remove_folder(folder)
    folder.mkdir()
    root, now_ns = os.open(folder, os.O_DIRECTORY), time.time_ns()
    try:
        # Links come last, so that no other entry can be written through one.
        for path, entry in sorted(tree.items(), key=lambda item: (item[1].kind == "link", item[0])):
            if entry.kind == "link":
                os.symlink(entry.content, path, dir_fd=root)
            elif entry.kind == "folder":
                os.mkdir(path, dir_fd=root)
            else:
                mode = 0o755 if entry.kind == "program" else 0o644
                target = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=root)
                with open(target, "wb") as file, store.open(entry.content) as content:
                    shutil.copyfileobj(content, file)
                    file.flush()
                    os.utime(target, ns=(now_ns, entry.modified_ns or now_ns))
    finally:
        os.close(root)


def capture(store: Store, folder: Path, left_out: Collection[str] = (), secrets: Sequence[str] = ()) -> Tree:
    """Store a workspace, without pipes, sockets, Python's caches and secrets. Safe while the agent is writing."""
    if _weight(_walk(str(folder), left_out=left_out)) > 1:
        raise WorkspaceTooLarge
    tree: dict[str, Entry] = {}
    for path, handle, status in _walk(str(folder), left_out=left_out):
        if stat.S_ISLNK(status.st_mode):
            tree[path] = Entry("link", os.readlink("", dir_fd=handle))
        elif stat.S_ISDIR(status.st_mode):
            tree[path] = trees.FOLDER
        elif stat.S_ISREG(status.st_mode):
            with open(_readable(handle, status), "rb") as file:
                blob = store.put(masked_file(file, secrets))
            tree[path] = Entry("program" if status.st_mode & stat.S_IXUSR else "file", *blob, status.st_mtime_ns)
    return masked_names(tree, secrets)


def capture_what_fits(store: Store, folder: Path, secrets: Sequence[str] = ()) -> tuple[Tree, list[str]]:
    """Past the size limits, the largest top-level entries are left out. Returns their names too."""
    with suppress(WorkspaceTooLarge):
        return capture(store, folder, secrets=secrets), []
    weights = {
        name: _weight(entries) for name, entries in groupby(_walk(str(folder)), lambda e: e[0].partition("/")[0])
    }
    left_out, total = [], sum(weights.values())
    for name in sorted(weights, key=weights.__getitem__, reverse=True):
        if total > 1:
            left_out.append(name)
            total -= weights[name]
    return capture(store, folder, set(left_out), secrets), left_out


def _weight(found: Iterable[tuple[str, int, os.stat_result]]) -> float:
    """The share of the nearest size limit that these take. Counting stops once it is passed."""
    entries = size = 0
    for path, _, status in found:
        entries, size = entries + 1, size + (status.st_size if stat.S_ISREG(status.st_mode) else 0)
        too_deep = path.count("/") >= trees.MAX_DEPTH or len(os.fsencode(path)) > 4000
        if entries > trees.MAX_ENTRIES or size > trees.MAX_BYTES or too_deep:
            return 2
    return max(entries / trees.MAX_ENTRIES, size / trees.MAX_BYTES)


def outline(folder: Path) -> Tree:
    """A workspace's names, without its content."""
    kinds = {stat.S_IFDIR: trees.FOLDER, stat.S_IFREG: Entry("file")}
    return {
        path: kinds.get(stat.S_IFMT(status.st_mode)) or Entry("link", os.readlink("", dir_fd=handle))
        for path, handle, status in islice(_walk(str(folder)), trees.MAX_ENTRIES)
        if stat.S_IFMT(status.st_mode) in (*kinds, stat.S_IFLNK)
    }


def plain_files(folder: Path, skipped: frozenset[str] = frozenset()) -> Iterator[tuple[str, Callable[[], BinaryIO]]]:
    """Each regular file's path, and a way to open it that holds until the next is yielded."""
    for path, handle, status in islice(_walk(str(folder), skipped=skipped), trees.MAX_ENTRIES):
        if stat.S_ISREG(status.st_mode):
            yield path, partial(_open, handle, status)


def _open(handle: int, status: os.stat_result) -> BinaryIO:
    return open(_readable(handle, status), "rb")


def disk_usage_bytes(folder: Path) -> int:
    return sum(status.st_blocks * 512 for _, _, status in _walk(str(folder), skipped=frozenset()))


def remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if os.path.lexists(folder) and sys.platform != "win32":
            # Unlike rmtree, these cope with folders that the agent made unreadable or nested thousands deep.
            subprocess.run(["chmod", "-R", "u+rwx", str(folder)], capture_output=True, check=False)
            subprocess.run(["rm", "-rf", str(folder)], capture_output=True, check=False)


def _walk(
    folder: str, prefix: str = "", skipped: frozenset[str] = trees.CACHE_FOLDERS, left_out: Collection[str] = ()
) -> Iterator[tuple[str, int, os.stat_result]]:
    """Each entry is pinned by a descriptor first, so that swapping it for a link changes nothing."""
    if not prefix:
        os.chmod(folder, 0o700)
    try:
        names = set(os.listdir(folder))
    except FileNotFoundError:
        return
    for name in sorted(names.difference(skipped, left_out)):
        try:
            handle = os.open(f"{folder}/{name}", os.O_PATH | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        try:
            status = os.fstat(handle)
            yield prefix + name, handle, status
            if stat.S_ISDIR(status.st_mode) and prefix.count("/") < trees.MAX_DEPTH:
                yield from _walk(_readable(handle, status), f"{prefix}{name}/", skipped)
        finally:
            os.close(handle)


def _readable(handle: int, status: os.stat_result) -> str:
    path = f"/proc/self/fd/{handle}"
    needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
    if status.st_mode & needed != needed:
        os.chmod(path, stat.S_IMODE(status.st_mode) | needed)
    return path
