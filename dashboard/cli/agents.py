from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dashboard.cli import output
from dashboard.cli.review import Why
from dashboard.cli.startup import open_data_folder, system_user
from runs.core.text import count, listing, one_line

if TYPE_CHECKING:
    from runs.models import Revision

app = typer.Typer()
agents = typer.Typer(help="Link agent folders, read their history, and undo changes.")
app.add_typer(agents, name="agent")


@agents.command("add")
def add(
    folder: Path,
    relink: Annotated[bool, typer.Option("--relink", help="Use this folder for the agent of that name.")] = False,
) -> None:
    """Link a folder as an agent, which takes the folder's name."""
    open_data_folder()
    from runs.core.trees import read_tree
    from runs.queries.files import StoredFiles
    from runs.services.agents import add_agent

    revision = add_agent(folder=folder, author=system_user(), relink=relink)
    name, files = revision.agent.name, sorted(read_tree(StoredFiles(), revision.snapshot_id))
    output.result(
        {"name": name, "revision": revision.pk, "snapshot": revision.snapshot_id, "files": files},
        f'Linked "{name}" with {count(len(files), "file")}, as snapshot {revision.snapshot_id[:10]}.',
        f"Run it with: tackroom run BATTERY --agent {name}",
    )


@agents.command("history")
def history(name: str) -> None:
    """List an agent's revisions, newest first."""
    open_data_folder()
    from runs.queries.agents import history_of, revision_report
    from runs.queries.lookups import find_agent
    from runs.services.agents import try_to_scan

    agent = find_agent(name)
    if problem := try_to_scan(agent=agent):
        output.note(problem)
    reports = [revision_report(revision) for revision in history_of(agent)]
    rows = [
        (str(r.id), r.snapshot[:10], f"{r.at:%F %T}", r.author, one_line(" ".join([r.why, *r.flags]))) for r in reports
    ]
    output.result({"revisions": reports}, output.table(["Revision", "Snapshot", "At (UTC)", "By", "Why"], rows))


@agents.command("revert")
def revert(name: str, revision: str, why: Why = "") -> None:
    """Undo one revision, and keep those after it."""
    open_data_folder()
    from runs.queries.lookups import find_agent, find_revision
    from runs.services.undoing import revert_revision

    _print(revert_revision(revision=find_revision(find_agent(name), revision), author=system_user(), why=why))


@app.command()
def rollback(
    name: str,
    to: Annotated[str, typer.Option(help="A revision's number or snapshot, as `agent history` lists them.")],
    memories: Annotated[bool, typer.Option("--memories", help="Also undo memories written since.")] = False,
    why: Why = "",
) -> None:
    """Restore an agent and its folder to an earlier revision."""
    open_data_folder()
    from runs.queries.lookups import find_agent, find_revision
    from runs.services.undoing import roll_back

    _print(
        roll_back(revision=find_revision(find_agent(name), to), author=system_user(), why=why, memories_too=memories)
    )


def _print(revision: "Revision") -> None:
    from runs.queries.agents import revision_report

    undo = f"To undo this: tackroom agent revert {revision.agent.name} {revision.pk}"
    output.result(revision_report(revision), revision.why, f"Changed {listing(revision.paths)}.", undo)
