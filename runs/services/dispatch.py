"""Offering queued attempts to workers that have a free slot. An offer only wakes a worker: the claim decides."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Count, Exists, OuterRef, Q
from django.db.models.functions import Now

from runs.models import Attempt, Run, Wake, Worker
from runs.queries.workers import live_workers
from runs.services.broker import wake

OFFER_STANDS_FOR = timedelta(seconds=5)
# A worker has these beside its slots, for agents' ticks and chats. Trials can hold every slot for hours.
WAKE_SLOTS = 2
# An attempt, its run and its rescore.
Waiting = tuple[int, int, int | None]


def offer_work() -> None:
    """A free slot goes to the run that has the fewest going, so a large run cannot crowd out a small one."""
    offered = Q(offered_at__gt=Now() - OFFER_STANDS_FOR)
    queued = Attempt.objects.filter(state=Attempt.State.QUEUED)
    waiting = list(queued.exclude(offered).order_by("id").values_list("id", "trial__run_id", "rescore"))
    workers = list(live_workers()) if waiting else []
    if not workers:
        return
    taken = Attempt.objects.filter(Q(state=Attempt.State.RUNNING) | Q(offered, state=Attempt.State.QUEUED))
    busy = list(taken.values_list("worker_id", "trial__run_id", "rescore"))
    load, grading = Counter(worker for worker, _, _ in busy), Counter(run for _, run, rescore in busy if rescore)
    found = Run.objects.filter(pk__in={run for _, run, _ in waiting}).only("model", "profile", "parallel")
    runs = {run.pk: run for run in found.annotate(is_wake=Exists(Wake.objects.filter(run=OuterRef("pk"))))}
    suitable = {pk: _suitable(run, workers) for pk, run in runs.items()}
    for attempt, run, rescore in _in_turns(waiting, Counter(run for _, run, _ in busy)):
        # A rescore queues all its attempts at once, and gates that fight for the processor would time out.
        if rescore and grading[run] >= runs[run].parallel:
            continue
        worker = max(suitable[run], key=lambda worker: worker.slots - load[worker.pk], default=None)
        if worker is None or load[worker.pk] >= (slots := worker.slots + WAKE_SLOTS * runs[run].is_wake):
            continue
        # Asked again in the update, since another process may be filling the same slot.
        is_full = Exists(
            taken.filter(worker=worker).order_by().values("worker").annotate(n=Count("id")).filter(n__gte=slots)
        )
        if queued.filter(~is_full, pk=attempt).exclude(offered).update(worker=worker, offered_at=Now()):
            load[worker.pk] += 1
            grading[run] += bool(rescore)
            if not wake(queue=worker.queue, attempt_id=attempt):
                return


def _in_turns(waiting: Sequence[Waiting], going: Counter[int]) -> list[Waiting]:
    """By how many its run would have going before it, and then oldest first."""
    turns = {}
    for each in waiting:
        turns[each] = going[each[1]]
        going[each[1]] += 1
    return sorted(waiting, key=turns.__getitem__)


def _suitable(run: Run, workers: list[Worker]) -> list[Worker]:
    """If none can serve the run, any standing worker gets it, so that it can refuse and say what it lacks."""
    willing = [worker for worker in workers if not worker.on_demand or worker.profile == run.profile]
    able = [worker for worker in willing if worker.endpoints.get(run.model["endpoint"]) == run.model["url"]]
    return [worker for worker in able if worker.sandbox] or able or willing
