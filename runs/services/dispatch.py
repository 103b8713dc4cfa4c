"""Offering queued attempts to workers that have a free slot. An offer only wakes a worker: the claim decides."""

from collections import Counter
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from runs.models import Attempt, Run, Worker
from runs.queries.workers import live_workers
from runs.services.broker import wake

OFFER_STANDS_FOR = timedelta(seconds=5)


def offer_work() -> None:
    """Oldest first. A run has only `parallel` attempts going at once, so a large run cannot crowd out a small one."""
    offered = Q(offered_at__gt=Now() - OFFER_STANDS_FOR)
    queued = Attempt.objects.filter(state=Attempt.State.QUEUED)
    waiting = list(queued.exclude(offered).order_by("id").values_list("id", "trial__run_id", "rescore"))
    workers = list(live_workers()) if waiting else []
    if not workers:
        return
    taken = Attempt.objects.filter(Q(state=Attempt.State.RUNNING) | Q(offered, state=Attempt.State.QUEUED))
    busy = list(taken.values_list("worker_id", "trial__run_id", "rescore"))
    load, grading = Counter(worker for worker, _, _ in busy), Counter(run for _, run, rescore in busy if rescore)
    runs = Run.objects.filter(pk__in={run for _, run, _ in waiting}).only("model", "profile", "parallel")
    suitable = {run.pk: _suitable(run, workers) for run in runs}
    parallel = {run.pk: run.parallel for run in runs}
    for attempt, run, rescore in waiting:
        # A rescore queues all its attempts at once, and gates that fight for the processor would time out.
        if rescore and grading[run] >= parallel[run]:
            continue
        worker = max(suitable[run], key=lambda worker: worker.slots - load[worker.pk], default=None)
        if worker is None or load[worker.pk] >= worker.slots:
            continue
        if queued.filter(pk=attempt).exclude(offered).update(worker=worker, offered_at=Now()):
            load[worker.pk] += 1
            grading[run] += bool(rescore)
            if not wake(queue=worker.queue, attempt_id=attempt):
                return


def _suitable(run: Run, workers: list[Worker]) -> list[Worker]:
    """If none can serve the run, any standing worker gets it, so that it can refuse and say what it lacks."""
    willing = [worker for worker in workers if not worker.on_demand or worker.profile == run.profile]
    able = [worker for worker in willing if worker.endpoints.get(run.model["endpoint"]) == run.model["url"]]
    return able or willing
