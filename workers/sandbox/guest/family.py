"""The processes that descend from the warden. It is their subreaper, so none can leave the family by detaching."""

import os

SIGKILL = 9


class Member:
    __slots__ = ("group", "parent", "resident_bytes", "threads")

    def __init__(self, pid: int) -> None:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        self.parent, self.group, self.threads = int(fields[1]), int(fields[2]), int(fields[17])
        self.resident_bytes = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")


class Family:
    def __init__(self) -> None:
        self._strangers = {0}

    def members(self) -> dict[int, Member]:
        """Processes known to be someone else's are remembered, so that a scan reads only new ones and ours."""
        me = os.getpid()
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {me}
        self._strangers &= pids | {0}
        children: dict[int, list[tuple[int, Member]]] = {}
        for pid in pids - self._strangers:
            try:
                member = Member(pid)
            except (OSError, IndexError):
                continue
            children.setdefault(member.parent, []).append((pid, member))
        self._strangers |= _descendants(children, [pid for pid in children if pid in self._strangers]).keys()
        return _descendants(children, [me])

    def exceeds(self, tasks: int, memory_bytes: int) -> str | None:
        members = self.members()
        if sum(member.threads for member in members.values()) > tasks:
            return "processes"
        # Resident sizes count shared pages many times over, so they only say when the exact sum is worth its cost.
        suspect = sum(member.resident_bytes for member in members.values()) > memory_bytes
        return "memory" if suspect and sum(map(_own_share_bytes, members)) > memory_bytes else None


def kill_everyone() -> None:
    """Return once no descendant is left. Killing a group is atomic, so a fork bomb cannot outrun it."""
    while True:
        try:
            reap()
        except ChildProcessError:
            return
        for pid, member in Family().members().items():
            try:
                os.kill(pid if member.group == os.getpgrp() else -member.group, SIGKILL)
            except OSError:
                continue


def reap() -> dict[int, int]:
    """Exit codes of the children that have ended. Raises ChildProcessError if there were none to wait for."""
    codes: dict[int, int] = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        if not codes:
            raise
    return codes


def _descendants(children: dict[int, list[tuple[int, Member]]], roots: list[int]) -> dict[int, Member]:
    found: dict[int, Member] = {}
    while roots:
        for pid, member in children.get(roots.pop(), ()):
            if pid not in found:
                found[pid] = member
                roots.append(pid)
    return found


def _own_share_bytes(pid: int) -> int:
    try:
        lines = _read(f"/proc/{pid}/smaps_rollup").splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith((b"Pss_Anon:", b"Pss_Shmem:")))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(8192)
