import io
from typing import Any

from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django_htmx.http import HttpResponseClientRefresh

from dashboard.views.common import as_download, cursor_of, nothing_new, number_parameter
from runs.core.events import ToolResult
from runs.core.limits import Limits
from runs.models import Attempt, Trial
from runs.queries import trials as queries
from runs.queries.files import StoredFiles

CHANGES_SHOWN = 12
EVENTS_BEFORE_LINKED = 10


def find_attempt(request: HttpRequest, pk: int) -> tuple[Trial, list[Attempt], Attempt | None]:
    """The trial, its attempts, and the one asked for or else the latest."""
    trial = get_object_or_404(queries.trials_with_context(), pk=pk)
    attempts, wanted = queries.started_attempts(trial), number_parameter(request, "attempt")
    chosen = [attempt for attempt in attempts if wanted in (None, attempt.number)]
    if wanted is not None and not chosen:
        raise Http404
    return trial, attempts, chosen[-1] if chosen else None


def trial(request: HttpRequest, pk: int) -> HttpResponse:
    trial, attempts, attempt = find_attempt(request, pk)
    seen, is_live = cursor_of(request), trial.is_open or bool(attempt and attempt.is_open)
    cursor = trial.change + (attempt.event_count if attempt else 0)
    if seen is not None and number_parameter(request, "showing") != (attempt.number if attempt else 0):
        return HttpResponseClientRefresh()
    if seen == cursor and is_live:
        return nothing_new()
    workspace = queries.workspace_of(attempt)
    changes = workspace.changes if workspace else []
    context = {
        "trial": trial,
        "run": trial.run,
        "attempts": attempts,
        "attempt": attempt,
        "limits": Limits.model_validate(trial.limits),
        "gates": list(attempt.gate_results.all()) if attempt else [],
        "changes": changes[:CHANGES_SHOWN],
        "change_count": len(changes),
        "is_live": is_live,
        "cursor": cursor,
    }
    if seen is not None:
        return render(request, "trials/trial_update.html", context)
    start = max(0, (number_parameter(request, "event") or 0) - EVENTS_BEFORE_LINKED)
    return render(request, "trials/trial.html", context | _transcript(attempt, start) | {"skipped": start})


def events(request: HttpRequest, pk: int) -> HttpResponse:
    trial, _, attempt = find_attempt(request, pk)
    seen = number_parameter(request, "after") or 0
    if attempt is None or (attempt.is_open and attempt.event_count <= seen):
        return nothing_new()
    return render(request, "trials/events.html", {"trial": trial, "attempt": attempt} | _transcript(attempt, seen))


def download_event(request: HttpRequest, pk: int, number: int) -> FileResponse:
    """A tool's stored output if the model saw only part of it, and otherwise the event itself."""
    _, _, attempt = find_attempt(request, pk)
    if attempt is None:
        raise Http404
    body = get_object_or_404(attempt.events, number=number).body
    if isinstance(body, ToolResult) and body.output_digest:
        return as_download(StoredFiles().open(body.output_digest), f"trial-{pk}-output-{number}.txt")
    return as_download(io.BytesIO(body.model_dump_json(indent=2).encode()), f"trial-{pk}-event-{number}.json")


def _transcript(attempt: Attempt | None, after: int) -> dict[str, Any]:
    events = queries.events_after(attempt, after) if attempt else []
    last = events[-1].number if events else after
    return {"events": events, "last_event": last, "has_more": bool(attempt and last < attempt.event_count)}
