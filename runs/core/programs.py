"""Outside harnesses: what agent.toml says about their programs, and what each cannot do."""

import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from runs.core.batteries import Task
from runs.core.delegation import Delegation
from runs.core.values import Filled, Frozen, Label, OneOrMore

Harness = Literal["builtin", "prime", "pi", "command"]
TITLES = {"builtin": "The built-in agent", "prime": "Prime Agent", "pi": "pi", "command": "The command"}
PROMPT_PLACEHOLDER = "{prompt}"
# Linux takes 128 KiB in one argument.
MAX_ARGUMENT_BYTES = 100_000
MAX_WORDS, MAX_WORD_CHARACTERS = 100, 500


def _words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from None
    if operator := next((word for word in words if word in ("|", "||", "&&", ";", "<", ">", ">>", "2>&1")), None):
        raise ValueError(f'has "{operator}", but no shell reads it. Write it like ["bash", "-c", "..."]')
    return words or [""]


def _assignment(text: str) -> str:
    if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
        raise ValueError('expected text like "NAME=value"')
    return text


Word = Annotated[Filled, Field(max_length=MAX_WORD_CHARACTERS)]
CommandLine = Annotated[tuple[Word, ...], Field(max_length=MAX_WORDS), BeforeValidator(_words)]


class ProgramSettings(Frozen):
    # Further files and folders that the sandbox may read.
    reads: Annotated[tuple[Word, ...], Field(max_length=MAX_WORDS), OneOrMore] = ()
    requirements: Annotated[tuple[Word, ...], Field(max_length=MAX_WORDS), OneOrMore] = ()
    variables: Annotated[
        tuple[Annotated[Word, AfterValidator(_assignment)], ...], Field(max_length=MAX_WORDS), OneOrMore
    ] = ()
    version: Label | None = None


def objections(harness: Harness, command: tuple[str, ...], task: Task, delegation: Delegation) -> Iterator[str]:
    """What the task asks for that would make it another task if this harness ignored it."""
    if harness == "builtin" or task.refines:
        return
    if task.goal and harness != "prime":
        yield "sets a goal, which only the built-in agent and Prime Agent keep"
    if delegation.force:
        yield "forces delegation, which only the built-in agent can do"
    if delegation.read_only:
        yield "has read-only subagents, which only the built-in agent has"
    is_argument = any(PROMPT_PLACEHOLDER in word for word in command)
    if any(len(text.encode()) > MAX_ARGUMENT_BYTES for text in [task.goal or "", *(task.prompts * is_argument)]):
        yield f"has a prompt or goal of more than {MAX_ARGUMENT_BYTES:,} bytes, which does not fit a command line"
