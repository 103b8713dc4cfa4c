"""The steps that every write to a run is made of.

Each write locks the run's row first. That gives one order to all of them, so they cannot deadlock, and the run's
counts and change number can be kept in plain Python.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.utils import timezone

from runs.core.attempts import Claim
from runs.core.usage import TALLY_FIELDS
from runs.models import Attempt, Run, Trial

_COUNTERS = {"pass": "passed", "fail": "failed", "error": "errors", "unscored": "unscored"}
_PROGRESS = ("status", "stop_reason", "change", "started_at", "finished_at", *_COUNTERS.values(), *TALLY_FIELDS)


class ClaimLost(Exception):
    """The attempt is no longer this worker's. It must stop its processes and write nothing more."""


@contextmanager
def writing(run_id: int) -> Iterator[Run]:
    """Changes made to the run's progress are saved at the end."""
    with transaction.atomic():
        run = Run.objects.select_for_update().get(pk=run_id)
        before = {name: getattr(run, name) for name in _PROGRESS}
        run.change += 1
        yield run
        run.save(update_fields=[name for name in _PROGRESS if getattr(run, name) != before[name]])


def owned_attempt(claim: Claim) -> Attempt:
    """Call inside `writing`."""
    mine = Attempt.objects.filter(pk=claim.attempt_id, owner_token=claim.token, state=Attempt.State.RUNNING)
    try:
        return mine.select_related("trial").get()
    except Attempt.DoesNotExist:
        raise ClaimLost from None


def settle(run: Run, trial: Trial, status: str, reason: str) -> None:
    """Give a trial its result."""
    trial.status, trial.reason, trial.finished_at, trial.change = status, reason, timezone.now(), run.change
    trial.save()
    _count(run, status, 1)


def stop(run: Run, run_status: str, trial_status: str, reason: str) -> None:
    """End a run early. Attempts that are running stay their workers', to stop and to record what they used."""
    open_trials = run.trials.filter(status__in=Trial.OPEN)
    Attempt.objects.filter(trial__run=run, state=Attempt.State.QUEUED).delete()
    ended = open_trials.update(status=trial_status, reason=reason, finished_at=timezone.now(), change=run.change)
    _count(run, trial_status, ended)
    run.status, run.stop_reason, run.finished_at = run_status, reason, timezone.now()


def release(run: Run) -> None:
    """Queue attempts for the next trials, up to the number that the run may have going at once."""
    if not run.is_open:
        return
    busy = list(Attempt.objects.filter(trial__run=run, state__in=Attempt.OPEN).values_list("trial_id", flat=True))
    waiting = run.trials.filter(status=Trial.Status.QUEUED).exclude(pk__in=busy).order_by("id")
    chosen = waiting.values_list("id", "attempt_count")[: max(0, run.parallel - len(busy))]
    Attempt.objects.bulk_create(Attempt(trial_id=trial, number=attempts + 1) for trial, attempts in chosen)


def _count(run: Run, status: str, trials: int) -> None:
    setattr(run, _COUNTERS[status], getattr(run, _COUNTERS[status]) + trials)
    if run.settled == run.trial_count:
        run.status, run.finished_at = Run.Status.FINISHED, timezone.now()
