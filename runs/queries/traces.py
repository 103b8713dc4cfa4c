"""An attempt's events, read back as a trace or searched."""

from collections.abc import Iterator
from heapq import merge
from typing import Any

from django.db.models import QuerySet

from runs.core import events as ev
from runs.core.traces import Trace
from runs.models import Attempt, Event

EVENTS_PER_PAGE = 100
_OUTLINE_KEYS = {
    "reply": ("model", "purpose", "usage", "seconds", "queue_seconds"),
    "tool-result": ("status", "seconds"),
}
_BLANKS = {"reply": {}, "tool-result": {"call_id": "", "text": ""}}


def full_trace(attempt: Attempt) -> Trace:
    return Trace(_whole(_recorded(attempt)))


def outline_trace(attempt: Attempt) -> Trace:
    """Without the text of replies and outputs, which is most of a long session and which lanes and logs do not show."""
    events = _recorded(attempt)
    parts = [_whole(events.exclude(kind__in=_OUTLINE_KEYS)), *(_outlined(events, kind) for kind in _OUTLINE_KEYS)]
    return Trace(merge(*parts, key=lambda event: event.number))


def transcript_page(attempt: Attempt, after: int, session: str = "", search: str = "") -> tuple[list[Event], int]:
    """Some events, and the number up to which they were looked for."""
    events = _recorded(attempt).filter(number__gt=after).select_related("session")
    if session:
        events = events.filter(session__key=session)
    wanted, found = search.casefold(), []
    for event in events.iterator(500) if search else events[:EVENTS_PER_PAGE]:
        if any(wanted in text.casefold() for text in ev.texts_of(event.body)) or not search:
            found.append(event)
            if len(found) == EVENTS_PER_PAGE:
                return found, event.number
    return found, max(after, attempt.event_count)


def _recorded(attempt: Attempt) -> QuerySet[Event]:
    """Up to the count that the attempt had when it was read, so that the two agree."""
    return Event.objects.filter(attempt=attempt, number__lte=attempt.event_count)


def _whole(events: QuerySet[Event]) -> Iterator[ev.Event]:
    for number, session, at, data in events.values_list("number", "session__key", "at", "data"):
        yield ev.Event(number=number, session=session, at=at, body=data)


def _outlined(events: QuerySet[Event], kind: str) -> Iterator[ev.Event]:
    keys = _OUTLINE_KEYS[kind]
    rows = events.filter(kind=kind).values_list("number", "session__key", "at", *(f"data__{key}" for key in keys))
    for number, session, at, *values in rows:
        body: Any = {"kind": kind, **_BLANKS[kind], **dict(zip(keys, values, strict=True))}
        yield ev.Event(number=number, session=session, at=at, body=body)
