"""Keeping track of when each memory was last used, so that unused ones can fade."""

from collections.abc import Iterable

from django.utils import timezone

from runs.core.entries import is_memory
from runs.core.trees import Tree
from runs.models import MemoryUse, Revision


def note_writes(revision: Revision, tree: Tree) -> None:
    paths, agent = [path for path in revision.paths if is_memory(path)], revision.agent
    if not paths:
        return
    agent.memory_uses.filter(path__in=[path.lower() for path in paths]).delete()
    uses = (
        MemoryUse(agent=agent, path=path.lower(), used_at=timezone.now(), revision=revision)
        for path in paths
        if path in tree
    )
    MemoryUse.objects.bulk_create(uses, batch_size=500)


def note_recalls(revision_id: int, paths: Iterable[str]) -> None:
    MemoryUse.objects.filter(agent__all_revisions=revision_id, path__in=set(paths)).update(used_at=timezone.now())
