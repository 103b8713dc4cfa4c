from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dashboard.cli import output
from dashboard.cli.startup import open_data_folder, switch_to_demo, system_user
from runs.queries.addresses import page_url

if TYPE_CHECKING:
    from runs.models import Person

User = Annotated[str | None, typer.Option(help="Default: you, as an approver.")]

app = typer.Typer()
users = typer.Typer(help="Add people.")
tokens = typer.Typer(help="Issue and revoke tokens for the JSON API.")
app.add_typer(users, name="user")
app.add_typer(tokens, name="token")


@app.command("login-link")
def login_link(
    user: User = None,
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


@tokens.command("add")
def add_token(
    name: str,
    user: User = None,
    webhook: Annotated[bool, typer.Option("--webhook", help="It can only post to inboxes.")] = False,
) -> None:
    """Print a new token, which has its person's role. It is not shown again."""
    open_data_folder()
    from runs.services.people import issue_api_token

    token = issue_api_token(person=_person(user), name=name, is_for_webhook=webhook)
    output.result({"name": name, "token": token}, token)


@tokens.command("list")
def list_tokens() -> None:
    """List the tokens by name."""
    open_data_folder()
    from runs.models import ApiToken

    rows = list(ApiToken.objects.order_by("name").values_list("name", "person__name", "person__role"))
    output.result(
        [{"name": name, "user": user, "role": role} for name, user, role in rows],
        output.table(["Token", "User", "Role"], rows),
    )


@tokens.command("revoke")
def revoke_token(name: str) -> None:
    """Stop a token from working."""
    open_data_folder()
    from runs.services.people import revoke_api_token

    revoke_api_token(name=name)
    output.result({"name": name}, f"Revoked {name}.")


def new_login_url(user: str | None = None) -> str:
    from runs.services.people import issue_login_token

    return page_url(f"/login/{issue_login_token(person=_person(user))}/")


def _person(user: str | None) -> "Person":
    from runs.services.people import ensure_owner, find_person

    return ensure_owner(name=system_user()) if user in (None, system_user()) else find_person(name=user or "")
