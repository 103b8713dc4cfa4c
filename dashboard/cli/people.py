from typing import Annotated, Literal

import typer

from dashboard.cli import output
from dashboard.cli.startup import open_data_folder, page_url, switch_to_demo, system_user

app = typer.Typer()
users = typer.Typer(help="Add people.")
app.add_typer(users, name="user")


@app.command("login-link")
def login_link(
    user: Annotated[str | None, typer.Option(help="Default: you, as an approver.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Sign in to the demo.")] = False,
) -> None:
    """Print a link that signs in once, within an hour."""
    if demo:
        switch_to_demo()
    open_data_folder()
    url = new_login_url(user)
    output.result({"url": url}, url)


@users.command("add")
def add_user(name: str, role: Annotated[Literal["viewer", "operator", "approver"], typer.Option()]) -> None:
    """Add a person. A viewer reads, and the other roles also start and cancel runs."""
    open_data_folder()
    from runs.services.people import add_person

    person = add_person(name=name, role=role)
    shown = f"Added {person.name} as {person.role}. `tackroom login-link --user NAME` signs them in."
    output.result({"name": person.name, "role": person.role}, shown)


def new_login_url(user: str | None = None) -> str:
    from runs.services.people import ensure_owner, find_person, issue_login_token

    person = ensure_owner(name=system_user()) if user in (None, system_user()) else find_person(name=user or "")
    return page_url(f"/login/{issue_login_token(person=person)}/")
