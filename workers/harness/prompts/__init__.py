"""The texts that the model is given. They are in no snapshot, so no edit to an agent can change them."""

from functools import cache
from importlib.resources import files
from string import Template

from runs.core.agents import AgentState
from runs.core.values import show_duration


@cache
def _template(name: str) -> Template:
    return Template(files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip())


def prompt(template: str, /, **values: object) -> str:
    return _template(template).substitute(values)


def system_prompt(agent: AgentState, cell_timeout_seconds: float, hosts: tuple[str, ...]) -> str:
    network = f"Through the HTTP proxy you can reach only {', '.join(hosts)}." if hosts else "There is no network."
    sections = {
        "Who you are": [agent.texts.get("soul.md", "")],
        "Standing directives": [agent.texts.get("standing.md", "")],
        "Notes": [text for path, text in sorted(agent.texts.items()) if path.startswith("notes/")],
    }
    parts = [prompt("base", cell_timeout=show_duration(cell_timeout_seconds), network=network)]
    for title, texts in sections.items():
        if filled := [text.strip() for text in texts if text.strip()]:
            parts += [f"# {title}", *filled]
    return "\n\n".join(parts)
