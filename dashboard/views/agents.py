"""An agent's files and history, and undoing changes to it."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.proving_forms import BisectForm
from dashboard.views.common import (
    approver,
    cursor_of,
    nothing_new,
    number_parameter,
    operator,
    page_of,
    reporting,
    text_parameter,
)
from runs.core.errors import BadInput, Refused
from runs.core.text import estimated_tokens
from runs.core.trees import read_text, shown_path
from runs.formats.agent_folder import FaultyFolder
from runs.formats.system_prompt import plain_prompt
from runs.models import Agent, Bisection, Revision
from runs.queries.agents import (
    authors_of,
    changed_paths,
    diffs_between,
    history_of,
    how_it_runs,
    is_faulty,
    layout_of,
    mended_by,
    reversal,
    state_of,
    tree_of,
    warnings_for,
)
from runs.queries.directives import directives_for, with_directives
from runs.queries.files import StoredFiles
from runs.queries.workers import live_workers
from runs.services.agents import try_to_scan
from runs.services.bisections import start_bisection
from runs.services.undoing import keep_revision, revert_revision, roll_back

FILES_PER_PAGE = 20
REVISIONS_OFFERED = 200
RECENT = 5


def agent(request: HttpRequest, pk: int) -> HttpResponse:
    context, revision = frame(request, pk)
    page = page_of(request, sorted(tree_of(revision.snapshot_id).items()), FILES_PER_PAGE)
    authors = authors_of(revision, [path for path, _ in page])
    files = [(shown_path(path), read_text(StoredFiles(), entry.content), authors[path]) for path, entry in page]
    recent = history_of(revision.agent)[:RECENT]
    layout = layout_of(revision.agent)
    context |= {"page": page, "files": files, "recent": recent, "layout": layout, "warnings": warnings_for(revision)}
    return render(request, "agents/agent.html", context | {"how_it_runs": how_it_runs(revision)})


def prompt(request: HttpRequest, pk: int) -> HttpResponse:
    context, revision = frame(request, pk)
    text = plain_prompt(with_directives(state_of(revision.snapshot), directives_for(revision)))
    return render(request, "agents/prompt.html", context | {"text": text, "tokens": estimated_tokens(text)})


def history(request: HttpRequest, pk: int) -> HttpResponse:
    context, head = frame(request, pk)
    bisections = head.agent.bisections.select_related("task").order_by("-id")[:RECENT]
    page = page_of(request, history_of(head.agent))
    return render(request, "agents/history.html", context | {"page": page, "bisections": bisections})


def diff(request: HttpRequest, pk: int) -> HttpResponse:
    context, head = frame(request, pk)
    revisions = head.agent.all_revisions
    new = get_object_or_404(revisions, pk=number_parameter(request, "to") or head.pk)
    earlier = head.agent.revisions.filter(pk__lt=new.pk).first() or new
    old = get_object_or_404(revisions, pk=number_parameter(request, "from") or earlier.pk)
    offered = dict.fromkeys([*head.agent.revisions[:REVISIONS_OFFERED], old, new])
    sides = {"old": old, "new": new, "offered": list(offered)}
    return render(request, "agents/diff.html", context | sides | _diffs(request, old.snapshot_id, new.snapshot_id))


def revision(request: HttpRequest, pk: int) -> HttpResponse:
    found = _revision(pk)
    head, faulty = found.agent.head, is_faulty(found)
    conflicts = reversal(found, head).conflicts if found.before_id and not faulty else []
    context = {
        "agent": found.agent,
        "revision": found,
        "head": head,
        "is_faulty": faulty,
        "mended": mended_by(found),
        "effects": layout_of(found.agent).effects(found.paths) if found.before_id else [],
        "in_the_way": diffs_between(found.snapshot_id, head.snapshot_id, conflicts[:FILES_PER_PAGE]),
    }
    return render(request, "agents/revision.html", context | _diffs(request, found.before_id, found.snapshot_id))


@require_POST
def undo(request: HttpRequest, pk: int) -> HttpResponse:
    author, found, action = approver(request).name, _revision(pk), request.POST.get("action")
    with reporting(request):
        if action == "keep":
            keep_revision(revision=found, author=author)
            return redirect("review")
        if action == "revert":
            return redirect(revert_revision(revision=found, author=author))
        if action in ("rollback", "rollback-memories"):
            return redirect(roll_back(revision=found, author=author, memories_too=action != "rollback"))
    return redirect(found)


def new_bisection(request: HttpRequest, pk: int) -> HttpResponse:
    person, found = operator(request), get_object_or_404(Agent, pk=pk)
    initial = {name: value for name in ("battery", "task", "model") if (value := text_parameter(request, name))}
    form = BisectForm(request.POST or None, found, initial)
    if form.is_valid() and form.version:
        try:
            launch, memories = form.launch(person.name), form.chosen("memories")
            return redirect(start_bisection(battery=form.version, launch=launch, memories_too=memories))
        except (BadInput, Refused) as error:
            form.add_error(None, str(error))
    return render(
        request, "agents/new_bisection.html", {"agent": found, "form": form}, status=400 if form.errors else 200
    )


def bisection(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Bisection.objects.select_related("agent", "task", "first_bad"), pk=pk)
    probes = list(found.probes.select_related("revision", "run__version"))
    is_stalled = found.is_running and not live_workers().exists()
    cursor = sum(probe.run.change + 1 for probe in probes) * 2 + is_stalled
    if found.is_running and cursor == cursor_of(request):
        return nothing_new()
    context = {"bisection": found, "agent": found.agent, "probes": probes, "cursor": cursor, "is_stalled": is_stalled}
    return render(request, "agents/bisection.html", context)


def frame(request: HttpRequest, pk: int, scans: bool = True) -> tuple[dict[str, object], Revision]:
    found = get_object_or_404(Agent, pk=pk)
    problem = try_to_scan(agent=found) if scans else None
    head, asked = found.head, number_parameter(request, "revision")
    shown = get_object_or_404(found.all_revisions, pk=asked) if asked else head
    found.refresh_from_db(fields=["skipped"])
    trouble = {"problem": problem, "is_mendable": isinstance(problem, FaultyFolder)}
    return {"agent": found, "head": head, "revision": shown, **trouble}, shown


def _revision(pk: int) -> Revision:
    return get_object_or_404(Revision.objects.select_related("agent", "decision__proposal"), pk=pk, is_draft=False)


def _diffs(request: HttpRequest, before: str | None, after: str) -> dict[str, object]:
    page = page_of(request, changed_paths(before, after), FILES_PER_PAGE)
    return {"page": page, "diffs": diffs_between(before, after, list(page))}
