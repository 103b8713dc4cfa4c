import os
from pathlib import Path

from django.db import transaction

from runs.core.agents import DEFAULT_AGENT, AgentSettings, is_memory
from runs.core.errors import BadInput, Refused
from runs.core.text import one_line, storable
from runs.core.trees import Tree, put_tree
from runs.formats.agent_folder import AgentSource, read_agent_folder
from runs.formats.staging import Staging
from runs.models import Agent, Revision, Snapshot
from runs.queries.lookups import find_agent
from runs.services.storage import FileStore

OUTSIDE = "outside edit"


def add_agent(*, folder: Path, author: str, relink: bool = False) -> Revision:
    """Link a folder. Adding it again records its edits, and adding it from a new place follows a move."""
    source = read_agent_folder(folder)
    name, place = source.folder.name, str(source.folder)
    if name == DEFAULT_AGENT or one_line(name, 200) != name or not name or storable(place) != place:
        raise BadInput(
            f'An agent takes its folder\'s name, and cannot be called "{one_line(name)}". Rename the folder.'
        )
    with transaction.atomic():
        agent, is_new = Agent.objects.select_for_update().get_or_create(name=name, defaults={"folder": place})
        if agent.folder != place and os.path.isdir(agent.folder) and not relink:
            raise Refused(f'The agent "{name}" is already linked to {agent.folder}. Rename one, or pass --relink.')
        agent.folder = place
        agent.save(update_fields=["folder"])
        why = "Linked the folder." if is_new else "The folder had changed."
        return _record(agent, _store(source), author if is_new else OUTSIDE, why)


def scan_agent(*, name: str | None) -> Revision:
    """The revision that a run launched now would use. Edits made in the folder are recorded first."""
    if name is None or name == DEFAULT_AGENT:
        snapshot = _snapshot({}, AgentSettings())
        with transaction.atomic():
            agent, _ = Agent.objects.select_for_update().get_or_create(name=DEFAULT_AGENT)
            return _record(agent, snapshot, "tackroom", "The built-in agent, with no state.")
    agent = find_agent(name)
    if not os.path.isdir(agent.folder):
        raise BadInput(
            f'The folder of agent "{name}" is gone: {agent.folder}. If it moved, run `tackroom agent add` on it.'
        )
    snapshot = _store(read_agent_folder(Path(agent.folder)))
    with transaction.atomic():
        return _record(Agent.objects.select_for_update().get(pk=agent.pk), snapshot, OUTSIDE, "The folder had changed.")


def _store(source: AgentSource) -> Snapshot:
    source.files.commit(FileStore())
    return _snapshot(source.tree, source.settings)


def _snapshot(tree: Tree, settings: AgentSettings) -> Snapshot:
    harness = put_tree(Staging(), {path: entry for path, entry in tree.items() if not is_memory(path)})
    facts = {"harness_digest": harness, "settings": settings.model_dump(mode="json", exclude_unset=True)}
    return Snapshot.objects.get_or_create(digest=put_tree(FileStore(), tree), defaults=facts)[0]


def _record(agent: Agent, snapshot: Snapshot, author: str, why: str) -> Revision:
    head = agent.revisions.first()
    if head and head.snapshot_id == snapshot.digest:
        return head
    return agent.revisions.create(snapshot=snapshot, author=author, why=why)
