from pathlib import Path
from typing import Annotated

import typer

from dashboard.cli import output
from dashboard.cli.startup import open_data_folder, system_user
from runs.core.text import count

app = typer.Typer()
agents = typer.Typer(help="Link agent folders, and read their history.")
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
    from runs.queries.lookups import find_agent

    revisions = [
        {"id": r.pk, "snapshot": r.snapshot_id, "author": r.author, "why": r.why, "at": r.created_at.isoformat()}
        for r in find_agent(name).revisions.all()
    ]
    rows = [
        [str(r["id"]), str(r["snapshot"])[:10], str(r["at"])[:19], str(r["author"]), str(r["why"])] for r in revisions
    ]
    output.result({"revisions": revisions}, output.table(["Revision", "Snapshot", "At (UTC)", "By", "Why"], rows))
