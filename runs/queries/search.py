"""Search across runs."""

import re
from collections.abc import Iterator

from django.db.models import Max, Q, TextField
from django.db.models.functions import Cast

from runs.core.events import texts_of
from runs.core.text import one_line, storable
from runs.core.values import Frozen
from runs.models import Comment, Correction, Event, GateResult, Task, Trial
from runs.queries.findings import listed_findings
from runs.queries.runs import listed_runs

HITS_OF_EACH_KIND = 20
EVENTS_SEARCHED_AT_ONCE = 100_000
CONTEXT_CHARACTERS = 80


class Hit(Frozen):
    kind: str
    run: int
    title: str
    text: str
    path: str


class Found(Frozen):
    hits: list[Hit]
    # Pass it as `before` to search older transcripts. Null if there are none.
    older: int | None


def search(words: str, before: int | None = None) -> Found:
    """The latest hits of each kind. Transcripts are searched a stretch at a time, so that no search takes long."""
    words = storable(words)
    hits = [] if before else list(_records(words))
    events, older = _events(words, before)
    return Found(hits=hits + events, older=older)


def _records(words: str) -> Iterator[Hit]:
    def hit(kind: str, run: int, title: str, text: str, path: str) -> Hit:
        return Hit(kind=kind, run=run, title=title, text=_around(words, text), path=path)

    most = slice(HITS_OF_EACH_KIND)
    for run in listed_runs(search=words)[most]:
        yield hit(
            "run",
            run.pk,
            run.title,
            f"{run.model_name}, {run.revision.agent.name}: {run.score_in_words}",
            run.get_absolute_url(),
        )
    tasks = Task.objects.filter(key__icontains=words)
    trials = Trial.objects.filter(Q(task__in=tasks) | Q(reason__icontains=words)).select_related("task")
    for trial in trials.order_by("-id")[most]:
        yield hit("trial", trial.run_id, trial.task.key, f"{trial.status}. {trial.reason}", trial.get_absolute_url())
    for comment in Comment.objects.filter(text__icontains=words).select_related("run", "trial").order_by("-id")[most]:
        yield hit("comment", comment.run_id, comment.author, comment.text, comment.get_absolute_url())
    for each in Correction.objects.filter(why__icontains=words, state=Correction.State.APPLIED).order_by("-id")[most]:
        yield hit(each.kind, each.run_id, each.author, each.why, each.get_absolute_url())
    for found in listed_findings().filter(Q(name__icontains=words) | Q(sentence__icontains=words))[most]:
        yield hit(
            "finding",
            found.trial.run_id,
            found.trial.task.key,
            f"{found.name}: {found.sentence}",
            found.trial.get_absolute_url(),
        )
    for gate in (
        GateResult.objects.filter(output__icontains=words).select_related("attempt__trial__task").order_by("-id")[most]
    ):
        trial = gate.attempt.trial
        yield hit("gate output", trial.run_id, f"{trial.task.key}, {gate.name}", gate.output, trial.get_absolute_url())


def _events(words: str, before: int | None) -> tuple[list[Hit], int | None]:
    top = before or (Event.objects.aggregate(last=Max("id"))["last"] or 0) + 1
    bottom = max(0, top - EVENTS_SEARCHED_AT_ONCE)
    # Stored JSON escapes quotes, and SQLite folds only ASCII, so it looks for the longest plain part of the words.
    plain = max(re.findall(r"[\w .,:-]+", words, re.ASCII), key=len, default="")
    stretch = Event.objects.filter(pk__gte=bottom, pk__lt=top).alias(json=Cast("data", TextField()))
    hits: list[Hit] = []
    for event in (
        stretch.filter(json__icontains=plain).select_related("attempt__trial__task").order_by("-id").iterator(200)
    ):
        if text := next((text for text in texts_of(event.body) if words.casefold() in text.casefold()), None):
            trial = event.attempt.trial
            path = trial.event_url(event.attempt.number, event.number)
            hits.append(
                Hit(kind="transcript", run=trial.run_id, title=trial.task.key, text=_around(words, text), path=path)
            )
            if len(hits) == HITS_OF_EACH_KIND * 2:
                return hits, event.pk
    return hits, bottom if Event.objects.filter(pk__lt=bottom).exists() else None


def _around(words: str, text: str) -> str:
    start = max(0, text.lower().find(words.lower()) - CONTEXT_CHARACTERS)
    return "…" * bool(start) + one_line(text[start:], 2 * CONTEXT_CHARACTERS + len(words))
