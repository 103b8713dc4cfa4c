"""Linking an agent's folder, and reading it again."""

import os
from pathlib import Path

from django.db import transaction

from runs.core.agents import DEFAULT_AGENT
from runs.core.errors import BadInput, Refused
from runs.core.text import one_line, storable
from runs.formats.agent_folder import read_agent_folder
from runs.models import Agent, Revision
from runs.queries.lookups import find_agent
from runs.services.revisions import locked, record, scan, snapshot_of_folder, store_snapshot


def add_agent(*, folder: Path, author: str, relink: bool = False) -> Revision:
    """Link a folder. Adding it again records its edits, and adding it from a new place follows a move."""
    folder = read_agent_folder(folder).folder
    name, place = folder.name, str(folder)
    if name == DEFAULT_AGENT or one_line(name, 200) != name or not name or storable(place) != place:
        raise BadInput(
            f'An agent takes its folder\'s name, and cannot be called "{one_line(name)}". Rename the folder.'
        )
    with transaction.atomic():
        agent, is_new = Agent.objects.select_for_update().get_or_create(name=name, defaults={"folder": place})
        if is_new:
            return record(agent, snapshot_of_folder(folder), Revision.Kind.LINK, author, "Linked the folder.")
        if agent.folder != place and os.path.isdir(agent.folder) and not relink:
            raise Refused(f'The agent "{name}" is already linked to {agent.folder}. Rename one, or pass --relink.')
        Agent.objects.filter(pk=agent.pk).update(folder=place)
        return scan_agent(name=name)


def scan_agent(*, name: str | None) -> Revision:
    """The revision that a run launched now would use. Edits made in the folder are recorded first."""
    if name is None or name == DEFAULT_AGENT:
        with transaction.atomic():
            agent, _ = Agent.objects.select_for_update().get_or_create(name=DEFAULT_AGENT)
            return record(
                agent, store_snapshot({}), Revision.Kind.LINK, "tackroom", "The built-in agent, with no state."
            )
    with locked(find_agent(name).pk) as agent:
        return scan(agent)


def try_to_scan(*, agent: Agent) -> str:
    """For showing a history, which is worth reading even if the folder cannot be. Returns why it cannot."""
    try:
        scan_agent(name=agent.name)
    except BadInput as error:
        return str(error)
    return ""
