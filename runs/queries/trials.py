"""One trial: its attempts, its transcript and its files."""

from dataclasses import dataclass

from django.db.models import QuerySet

from runs.core.trees import Change, Tree, changes, read_tree
from runs.models import Attempt, Event, Trial
from runs.queries.files import StoredFiles

EVENTS_PER_PAGE = 100


@dataclass(frozen=True)
class Workspace:
    start: Tree
    final: Tree

    @property
    def changes(self) -> list[Change]:
        return changes(self.start, self.final)


def trials_with_context() -> QuerySet[Trial]:
    return Trial.objects.select_related("task", "run__version__battery", "run__revision__agent")


def started_attempts(trial: Trial) -> list[Attempt]:
    return list(trial.attempts.filter(started_at__isnull=False))


def events_after(attempt: Attempt, number: int) -> list[Event]:
    """Up to the count that the attempt had when it was read, so that the two agree."""
    events = attempt.events.filter(number__gt=number, number__lte=attempt.event_count)
    return list(events.select_related("session")[:EVENTS_PER_PAGE])


def workspace_of(attempt: Attempt | None) -> Workspace | None:
    if attempt is None or not attempt.final_tree:
        return None
    return Workspace(read_tree(StoredFiles(), attempt.start_tree), read_tree(StoredFiles(), attempt.final_tree))
