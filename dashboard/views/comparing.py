"""Runs and trials side by side."""

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.views.common import cursor_of, nothing_new, number_parameter, operator, page_of, reporting
from runs.core.diffs import diff_lines
from runs.core.statistics import MAX_ROUNDS, interval
from runs.formats.gates import gates_as_toml
from runs.models import Run, Trial
from runs.queries.comparison import compare_runs, pairing_of, round_estimate, tasks_to_settle
from runs.queries.history import task_grid
from runs.queries.runs import listed_runs
from runs.queries.trials import trials_with_context
from runs.services.pairing import settle_by_pairing

RUNS_OFFERED = 100
MAX_GRID_RUNS = 50
ROWS_PER_PAGE = 100


def runs(request: HttpRequest) -> HttpResponse:
    baseline, candidate = (_run(request, side) for side in ("baseline", "candidate"))
    if candidate and "baseline" not in request.GET:
        earlier = listed_runs(battery=candidate.title).filter(pk__lt=candidate.pk, pairing=None)
        pinned = candidate.version.battery.baseline if candidate.version.battery else None
        baseline = pinned if pinned and pinned != candidate else earlier.first()
    offered = listed_runs().filter(version__battery__isnull=False)[:RUNS_OFFERED]
    context: dict[str, object] = {"baseline": baseline, "candidate": candidate}
    if baseline and candidate and baseline != candidate:
        cursor, is_live = baseline.change + candidate.change, baseline.is_open or candidate.is_open
        if is_live and cursor == cursor_of(request):
            return nothing_new()
        comparison = compare_runs(baseline, candidate)
        targets = tasks_to_settle(comparison)
        context |= {
            "comparison": comparison,
            "page": page_of(request, comparison.tasks, ROWS_PER_PAGE),
            "pairing": pairing_of(baseline, candidate),
            "targets": targets,
            "rounds": MAX_ROUNDS,
            "most_trials": 2 * MAX_ROUNDS * len(targets),
            "estimate": round_estimate([baseline, candidate], targets, MAX_ROUNDS),
            "cursor": cursor,
            "is_live": is_live,
        }
    offered_runs = dict.fromkeys([*offered, *filter(None, [baseline, candidate])])
    return render(request, "compare/runs.html", context | {"offered": list(offered_runs)})


@require_POST
def settle(request: HttpRequest) -> HttpResponse:
    person, baseline, candidate = operator(request), _run(request, "baseline"), _run(request, "candidate")
    if baseline is None or candidate is None:
        raise Http404
    with reporting(request):
        return redirect(
            settle_by_pairing(
                baseline=baseline, candidate=candidate, author=person.name, sandboxed=settings.SANDBOX_RUNS_FROM_PAGES
            )
        )
    return redirect(f"/compare/?baseline={baseline.pk}&candidate={candidate.pk}")


def trials(request: HttpRequest) -> HttpResponse:
    after: Trial = get_object_or_404(trials_with_context(), pk=number_parameter(request, "after"))
    before: Trial = get_object_or_404(trials_with_context(), pk=number_parameter(request, "before") or after.origin_id)
    old, new = before.graded_task.definition, after.graded_task.definition
    texts = {
        "Prompt": ["\n\n".join(task.prompts) for task in (old, new)],
        "Gates": [gates_as_toml(task.gates) for task in (old, new)],
    }
    context = {
        "sides": [("before", before, before.attempts.last()), ("after", after, after.attempts.last())],
        "before": before,
        "after": after,
        "changes": old.differences(new) + ["snapshot"] * (before.revision.snapshot_id != after.revision.snapshot_id),
        "diffs": {name: diff_lines(*pair) for name, pair in texts.items() if pair[0] != pair[1]},
    }
    return render(request, "compare/trials.html", context)


def grid(request: HttpRequest) -> HttpResponse:
    wanted = [int(key) for key in request.GET.getlist("run")[:MAX_GRID_RUNS] if key.isdecimal() and len(key) < 18]
    shown = list(listed_runs(sort="oldest").filter(pk__in=wanted))
    cursor, is_live = sum(run.change for run in shown), any(run.is_open for run in shown)
    if is_live and cursor == cursor_of(request):
        return nothing_new()
    context = {
        "columns": [(run, interval(run.fair_score)) for run in shown],
        "page": page_of(request, task_grid(shown), ROWS_PER_PAGE),
        "cursor": cursor,
        "is_live": is_live,
    }
    return render(request, "compare/grid.html", context)


def _run(request: HttpRequest, side: str) -> Run | None:
    key = number_parameter(request, side)
    return None if key is None else get_object_or_404(listed_runs(), pk=key)
