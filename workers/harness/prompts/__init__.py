"""The texts that the model is given. They are in no snapshot, so no edit to an agent can change them."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from string import Template

from runs.core.agents import AgentState
from runs.core.attempts import Assignment
from runs.core.gates import FileGate
from runs.core.values import show_duration


@cache
def _template(name: str) -> Template:
    return Template(files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip())


def prompt(template: str, /, **values: object) -> str:
    return _template(template).substitute(values)


def system_prompt(assignment: Assignment, depth: int, name: str, read_only: bool) -> str:
    """The parts that all sessions share come first, where a provider can cache them."""
    parts = [_base(assignment, depth, read_only), *_character(assignment.agent)]
    delegation, task = assignment.delegation, assignment.task
    if depth < delegation.max_depth:
        keep_alive = prompt("kept_alive" if delegation.keep_alive else "not_kept_alive")
        parts.append(
            prompt("delegation", keep_alive=keep_alive) + (f"\n{prompt('scouts')}" if delegation.read_only else "")
        )
    if depth:
        parts += [prompt("child", name=name), *([prompt("read_only")] if read_only else [])]
    elif task.autonomous:
        files = "; ".join(" or ".join(gate.file) for gate in task.gates if isinstance(gate, FileGate))
        parts.append(prompt("autonomous", files=f" These files are required: {files}." if files else ""))
    return "\n\n".join(parts)


def _base(assignment: Assignment, depth: int, read_only: bool) -> str:
    hosts, has_person = assignment.task.hosts, assignment.task.idle_seconds and not depth
    return prompt(
        "base",
        company="A person reads your replies, and may answer." if has_person else "No person will answer questions.",
        cell_timeout=show_duration(assignment.limits.cell_timeout),
        writable="$TMPDIR" if read_only else "the workspace and in $TMPDIR",
        network=f"Through the HTTP proxy you can reach only {', '.join(hosts)}." if hosts else "There is no network.",
        goals="" if depth else f"\n{prompt('goals')}",
    )


def _character(agent: AgentState) -> Iterator[str]:
    sections = {
        "Who you are": [agent.texts.get("soul.md", "")],
        "Standing directives": [agent.texts.get("standing.md", "")],
        "Notes": [text for path, text in sorted(agent.texts.items()) if path.startswith("notes/")],
    }
    for title, texts in sections.items():
        if filled := [text.strip() for text in texts if text.strip()]:
            yield from [f"# {title}", *filled]
