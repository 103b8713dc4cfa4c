from collections.abc import Sequence

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.forms import RunForm
from dashboard.views.common import cursor_of, nothing_new, operator, page_of, text_parameter
from runs.core.errors import BadInput, Refused
from runs.core.findings import GRAVEST, RULES
from runs.models import Run, Trial
from runs.queries import runs as queries
from runs.queries.findings import finding_counts
from runs.queries.lookups import find_battery
from runs.queries.workers import live_workers
from runs.services.launch import cancel_run, launch_run

TRIALS_PER_PAGE = 100


def run_list(request: HttpRequest) -> HttpResponse:
    filters = {name: text_parameter(request, name) for name in ("search", "status", "battery", "sort")}
    page = page_of(request, queries.listed_runs(**filters))
    cursor = sum(run.pk + run.change for run in page)
    if cursor == cursor_of(request):
        return nothing_new()
    context = {
        "page": page,
        "filters": filters,
        "statuses": [*Run.Status.values, "failing"],
        "sorts": queries.RUN_SORTS,
        "is_live": any(run.is_open for run in page),
        "cursor": cursor,
    }
    return render(request, "runs/list.html", context)


def new_run(request: HttpRequest) -> HttpResponse:
    person = operator(request)
    form = RunForm(request.POST if request.method == "POST" else None, initial=request.GET.dict())
    if form.is_valid():
        try:
            return redirect(
                launch_run(battery=find_battery(form.cleaned_data["battery"]), launch=form.launch(person.name))
            )
        except (BadInput, Refused) as error:
            form.add_error(None, str(error))
    return render(request, "runs/new.html", {"form": form}, status=400 if form.errors else 200)


def scoreboard(request: HttpRequest, pk: int) -> HttpResponse:
    # Asked before the run is read, so that whatever the last attempt wrote is on a page that has stopped asking.
    is_winding_up = queries.has_running_attempts(pk)
    run, seen = get_object_or_404(queries.listed_runs(), pk=pk), cursor_of(request)
    if run.is_session:
        return redirect(run.trials.get())
    is_live = run.is_open or is_winding_up
    is_stalled = run.is_open and not live_workers().exists()
    if seen == run.change and is_live and is_stalled == ("stalled" in request.GET):
        return nothing_new()
    filters = {name: text_parameter(request, name) for name in ("search", "status", "sort", "finding")}
    page, counts = page_of(request, queries.scoreboard_trials(run, **filters), TRIALS_PER_PAGE), finding_counts(run)
    context = {
        "run": run,
        "page": page,
        "tracks": _by_track(run, list(page)),
        "filters": filters,
        "statuses": Trial.Status.values,
        "sorts": queries.TRIAL_SORTS,
        "is_live": is_live,
        "is_stalled": is_stalled,
        "finding_names": RULES,
        "finding_counts": counts,
        "abandoning": counts.get(GRAVEST),
        "seen": seen,
        # Under these, a change can move rows, so the table is sent whole.
        "rows_move": bool(filters["status"] or filters["sort"] or filters["finding"]),
    }
    return render(request, "runs/scoreboard.html" if seen is None else "runs/scoreboard_update.html", context)


def chart(request: HttpRequest, pk: int) -> HttpResponse:
    return JsonResponse({"points": queries.chart_points(get_object_or_404(Run, pk=pk))})


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    person, run = operator(request), get_object_or_404(Run, pk=pk)
    try:
        cancel_run(run_id=run.pk, by=person.name)
    except Refused as refusal:
        messages.warning(request, str(refusal))
    return redirect(run)


def _by_track(run: Run, trials: Sequence[Trial]) -> list[tuple[queries.TrackScore, list[Trial]]]:
    groups = [(track, [t for t in trials if t.task.track == track.name]) for track in queries.track_scores(run)]
    return [(track, members) for track, members in groups if members]
