from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from dashboard.views.common import number_parameter, page_of, text_parameter
from runs.core.trees import read_text, read_tree, shown_path
from runs.models import Agent
from runs.queries.catalogue import listed_agents
from runs.queries.files import StoredFiles

RECENT = 20
FILES_PER_PAGE = 20


def agent_list(request: HttpRequest) -> HttpResponse:
    search = text_parameter(request, "search")
    context = {"page": page_of(request, listed_agents(search)), "filters": {"search": search}}
    return render(request, "agents/list.html", context)


def agent(request: HttpRequest, pk: int) -> HttpResponse:
    agent = get_object_or_404(Agent, pk=pk)
    revisions = list(agent.revisions.all()[:RECENT])
    revision = get_object_or_404(agent.revisions, pk=number_parameter(request, "revision") or revisions[0].pk)
    page = page_of(request, sorted(read_tree(StoredFiles(), revision.snapshot_id).items()), FILES_PER_PAGE)
    files = [(shown_path(path), read_text(StoredFiles(), entry.content)) for path, entry in page]
    context = {"agent": agent, "revisions": revisions, "revision": revision, "page": page, "files": files}
    return render(request, "agents/agent.html", context)
